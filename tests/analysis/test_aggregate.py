"""Selections and aggregates, against pandas on all observations."""

import pickle
import tarfile
import tracemalloc
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from coexdbscan import open_result, run
from coexdbscan.analysis import (
    export_clusters,
    export_observations,
    held_out_error,
    stability,
    track,
)
from coexdbscan.analysis.aggregates import quantiles
from coexdbscan.cli import main
from coexdbscan.errors import JobError
from coexdbscan.execution.stages import run_here
from coexdbscan.storage.arrays import save_arrays
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.arrays import open_array
from coexdbscan.store.groups import FIXED, Column, declare_array, write_chunk
from coexdbscan.store.kept import Kept
from tests import archives

KEYS = ["window", "label"]
TILINGS = {"one tile": {}, "small": {"size": 3}, "large": {"size": 20}}
ASKED = {
    "n": "count(gappy)",
    "total": "sum(gappy * 2)",
    "low": "min(gappy)",
    "high": "max(gappy)",
    "mean": "mean(gappy)",
    "std": "std(gappy + 1e6)",
    "median": "median(gappy)",
    "q90": "quantile(gappy, 0.9)",
    "q0": "quantile(steps, 0)",
    "logs": "mean(log(steps))",
    "share": "mean(gappy > 0)",
    "weighted": "weighted_mean(steps, abs(gappy))",
    "heading": "circular_mean(angle)",
    "top": "argmax(steps)",
    "bottom": "argmin(gappy)",
    "first": "min(time)",
}


def rewrite(result, most_rows, gaps):
    """Store each window in smaller chunks, with NaN in `gappy` where `gaps` is 1."""
    for record in result.records:
        group = result.root / record.group
        names = [*FIXED, *result.manifest.columns]
        columns = {name: open_array(group / name).read(0, record.observations) for name in names}
        columns["gappy"] = np.where(columns[gaps] == 1, np.nan, columns["gappy"])
        for name, values in columns.items():
            column = FIXED.get(name, Column("float64", "NaN", {}))
            declare_array(group / name, column, {"observation": len(values)}, most_rows)
            array = open_array(group / name)
            for number, (start, stop) in enumerate(array.ranges()):
                write_chunk(group / name, number, array.chunk_shape[0], values[start:stop])


@pytest.fixture(scope="module")
def results(tmp_path_factory, client):
    """Three days of eight blobs amid noise, and a fourth of noise alone, at each tiling."""
    folder, rng = tmp_path_factory.mktemp("aggregate"), np.random.default_rng(0)
    blob = rng.permutation(np.repeat(np.arange(8), 3 * np.array([150, 15, 60, 20, 90, 25, 40, 70])))
    centres = np.column_stack([180 - 12.0 * blob, 3.0 * blob])
    scattered = rng.uniform([-100, -60], [0, 60], (80, 2))
    positions = np.concatenate([centres + rng.uniform(-0.6, 0.6, centres.shape), scattered])
    positions[:, 0] = (positions[:, 0] + 180) % 360 - 180
    count = len(positions)
    day = np.r_[rng.integers(0, 3, len(blob)), rng.integers(0, 4, len(scattered))]
    columns = {
        "time": day * 86400.0 + rng.integers(0, 86400, count),
        "gappy": rng.normal(size=count),
        "gaps": (rng.random(count) < 0.3) | (np.r_[blob, np.zeros(len(scattered))] == 2),
        "steps": rng.integers(0, 4, count),
        "angle": rng.normal(0, 30, count) % 360,
        "wanted": rng.random(count),
    }
    source = archives.write_archive(folder / "in", positions, columns)
    found = {}
    for (name, tiles), most_rows in zip(TILINGS.items(), [10_000, 70, 200], strict=True):
        job = {
            "input": source,
            "window": "1d",
            "clustering": {"eps": "100 km", "min_samples": 4, "where": "wanted > 0.1"},
            "tiles": tiles,
            "output": str(folder / f"{name}.zarr"),
        }
        rewrite(run(job, client, progress=False), most_rows, "gaps")
        found[name] = open_result(job["output"])
    return found


@pytest.fixture
def result(results):
    return results["small"]


def expected(observations):
    """`ASKED`, from observations in order of rank."""
    rows = []
    for (window, label), own in observations[observations.label >= 0].groupby(KEYS):
        x, weights, angle = own.gappy.dropna(), own.gappy.abs(), np.radians(own.angle)
        row = {
            "window": window,
            "label": label,
            "n": len(x),
            "total": (x * 2).sum(),
            "low": x.min(),
            "high": x.max(),
            "mean": x.mean(),
            "std": x.std(ddof=0),
            "median": x.median(),
            "q90": x.quantile(0.9),
            "q0": own.steps.min(),
            "logs": np.log(own.steps[own.steps > 0]).mean(),
            "share": (x > 0).mean(),
            "weighted": (own.steps * weights).sum() / weights.sum() if len(x) else np.nan,
            "heading": np.degrees(np.angle(np.exp(1j * angle).sum())) % 360,
        }
        nowhere = {"lon": np.nan, "lat": np.nan, "time": pd.NaT}
        places = own.loc[own.steps.idxmax()], own.loc[x.idxmin()] if len(x) else nowhere
        for name, place in zip(["top", "bottom"], places, strict=True):
            row |= {f"{name}_{each}": place[each] for each in nowhere}
        rows.append(row | {"first": own.time.min()})
    return pd.DataFrame(rows)


def assert_same(found, wanted):
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("most_values", [7, 100, quantiles.MOST_VALUES])
@pytest.mark.parametrize("tiling", TILINGS)
def test_aggregates_match_pandas(results, tiling, most_values, monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_VALUES", most_values)
    monkeypatch.setattr(quantiles, "SAMPLE_STEP", 3)
    observations = archives.ranked(results["one tile"])
    found = results[tiling].aggregate(**ASKED)
    assert_same(found, expected(observations))
    assert found[KEYS].equals(results[tiling].clusters()[KEYS])
    assert {-3, -1} <= set(observations.label) and (found.n == 0).any()


def test_workers_change_nothing(result, client):
    part = result.select("size > 30")
    found = part.aggregate(**ASKED, client=client, progress=False)
    pd.testing.assert_frame_equal(found, part.aggregate(**ASKED), check_exact=True)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from(list(TILINGS)), st.integers(0, 1000))
def test_any_selection_matches_pandas(results, tiling, seed):
    whole = results[tiling]
    clusters, wanted = whole.clusters(), archives.ranked(whole)
    keep = np.random.default_rng(seed).random(len(clusters)) < 0.5
    part = whole.select(keep)
    is_kept = pd.MultiIndex.from_frame(wanted[KEYS]).isin(clusters[keep].set_index(KEYS).index)
    wanted.loc[(wanted.label >= 0) & ~is_kept, ["label", "is_core"]] = -1, False
    pd.testing.assert_frame_equal(archives.ranked(part), wanted)
    pd.testing.assert_frame_equal(part.clusters(), clusters[keep].reset_index(drop=True))
    assert list(part.windows.noise) == list((wanted.label == -1).groupby(wanted.window).sum())
    assert part.windows.clusters.sum() == keep.sum()
    assert_same(part.aggregate(**ASKED), expected(wanted))


def write_spills(folder, pieces):
    """Each piece is one cluster's values in one chunk."""
    spills = []
    for number, values in enumerate(pieces):
        file, clusters = OnDisk(folder / str(number)), np.zeros(len(values), np.int32)
        save_arrays(file, values=np.asarray(values, float), clusters=clusters)
        spills.append(quantiles.Spilled(file, np.zeros(1, np.int32), np.array([len(values)])))
    return spills


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.integers(0, 3) | st.integers(-99, 99), min_size=2), min_size=1, max_size=5
    ),
    st.integers(1, 6),
)
def test_a_large_cluster_has_every_rank_right(tmp_path_factory, pieces, step):
    values, shares = np.concatenate(pieces), np.linspace(0, 1, 41)
    spills = write_spills(tmp_path_factory.mktemp("spills"), pieces)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantiles, "MOST_VALUES", 1)
        patch.setattr(quantiles, "SAMPLE_STEP", step)
        found = run_here(quantiles.quantiles(spills, np.array([len(values)]), shares))
    assert found[:, 0] == pytest.approx(np.quantile(values, shares))


@pytest.mark.parametrize("distinct", [2, 10**9])
def test_a_large_cluster_is_never_held(tmp_path, distinct):
    pieces = np.random.default_rng(0).integers(0, distinct, (30, 2**16)).astype(float)
    spills = write_spills(tmp_path, pieces)
    tracemalloc.start()
    found = run_here(quantiles.quantiles(spills, np.array([pieces.size]), [0.7]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found.item() == pytest.approx(np.quantile(pieces, 0.7), rel=1e-14)
    assert peak < pieces.nbytes / 4


@pytest.mark.parametrize("number", [1, 2])
def test_stored_formats(tmp_path, number):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / f"format-{number}.tar.gz") as file:
        file.extractall(tmp_path, filter="data")
    whole = open_result(tmp_path / "result.zarr")
    found = whole.select("lon > 30").aggregate(q="quantile(speed, 0.3)", top="max(speed)")
    speeds = archives.ranked(whole).query("label == 1").groupby(KEYS).speed
    wanted = pd.DataFrame({"q": speeds.quantile(0.3), "top": speeds.max()})
    assert_same(found, wanted.reset_index())


def test_every_form_of_condition_selects_the_same(result):
    clusters = result.clusters()
    big, indexed = clusters["size"] > 50, clusters.set_index(KEYS)
    forms = [
        *("size > 50", big, big[::-1], big.astype("boolean").where(big), clusters[big]),
        *(indexed["size"] > 50, indexed[indexed["size"] > 50].swaplevel()),
    ]
    for form in forms:
        assert result.select(form).clusters().equals(clusters[big].reset_index(drop=True))
    assert 0 < big.sum() < len(big)


def test_selections_chain_and_combine_with_windows(result):
    wanted = result.window("2020-01-02").clusters().query("size > 30 and lat > 5")
    parts = [
        result.select("size > 30").select("lat > 5").window("2020-01-02"),
        result.select("lat > 5").period("2020-01-02", "2020-01-03").select("size > 30"),
        result.window("2020-01-02").select(result.select("size > 30 and lat > 5").clusters()),
    ]
    for part in parts:
        assert part.clusters().equals(wanted.reset_index(drop=True))
        assert part.records == parts[0].records
        assert repr(part).endswith(f"{len(wanted)} clusters selected>")
        assert part.unselected().records == result.window("2020-01-02").records


def test_two_selections_are_computed_together(result):
    lazy = result.observations.label != result.select("size > 50").observations.label
    hidden = result.clusters().query("size <= 50")["size"].sum()
    assert lazy.sum().compute(scheduler="synchronous") == hidden


def test_an_empty_selection(result, tmp_path):
    nothing = result.select("size < 0")
    assert nothing.aggregate(**ASKED).dtypes.equals(result.aggregate(**ASKED).dtypes)
    assert nothing.clusters().empty and track(nothing).tracks.empty
    assert result.period("2030-01-01").select("size > 1").aggregate(**ASKED).empty
    export_clusters(nothing, tmp_path / "none.csv")
    assert list(pd.read_csv(tmp_path / "none.csv")) == list(result.clusters())


def test_a_task_carries_at_most_a_bit_for_each_cluster():
    mask = np.random.default_rng(0).random(80_000) < 0.5
    assert len(pickle.dumps(Kept.of(mask))) < 10_200


def test_tracks_exports_and_stability_follow_a_selection(result, tmp_path):
    part = result.select("lat > 10")
    clusters, found = part.clusters(), track(part)
    assert list(found.tracks.windows) == [3] * 4
    assert found.paths.groupby("track").lat.std().max() < 1
    assert found.paths.sort_values(KEYS, ignore_index=True)[KEYS].equals(clusters[KEYS])

    export_observations(part, tmp_path / "all.parquet")
    written = pd.read_parquet(tmp_path / "all.parquet").query("label >= 0")
    assert list(written.groupby(KEYS).size()) == list(clusters["size"])

    day, whole = part.window("2020-01-01"), stability(result, window="2020-01-01", halves=2)
    listed = whole.clusters[whole.clusters.label.isin(day.clusters().label)]
    assert stability(day, halves=2).clusters.equals(listed.reset_index(drop=True))
    with pytest.raises(JobError, match="a selection cannot apply"):
        held_out_error(part, fit=("angle", "steps"))


def test_netcdf_names_a_local_feature_and_a_selection(tmp_path, client):
    positions = np.random.default_rng(0).random((50, 2))
    job = {
        "input": archives.write_archive(tmp_path / "in", positions, {"x": positions[:, 0]}),
        "features": {"around": {"local": "mean", "of": "x", "within": "50 km"}},
        "clustering": {"eps": "100 km", "min_samples": 4},
        "output": str(tmp_path / "out.zarr"),
    }
    export_observations(run(job, client, progress=False).select("size > 50"), tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        assert "local: mean, of: x" in file["around"].long_name
        assert "a selection" in file.history and set(file["label"][:]) == {-1}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_commands(result, tmp_path):
    select, part = ("--select", "lat > 10"), result.select("lat > 10")
    asked = "peak=max(gappy)", "zeros = sum(steps == 0)"
    assert not command(
        "aggregate", result.path, *asked, *select, "-o", tmp_path / "a.csv"
    ).exit_code
    written = pd.read_csv(tmp_path / "a.csv", parse_dates=["window"])
    assert_same(written, part.aggregate(peak="max(gappy)", zeros="sum(steps == 0)"))
    assert "expected NAME=STATISTIC" in command("aggregate", result.path, "sum(a == 0)").output
    assert "a: it is given twice" in command("aggregate", result.path, "a=x", "a=y").output

    command("export", result.path, "clusters", tmp_path / "c.csv", *select)
    assert list(pd.read_csv(tmp_path / "c.csv").label) == list(part.clusters().label)
    assert "4 tracks" in command("track", result.path, *select).output


@pytest.mark.slow
def test_plots_and_the_report_follow_a_selection(result, tmp_path):
    command("report", result.path, "--select", "lat > 10", "-o", tmp_path / "r.html")
    assert f"12 selected from {len(result.clusters())}" in (tmp_path / "r.html").read_text()
    images = set()
    for condition in ("size < 0", "lat > 10"):
        command("plot", result.path, "--select", condition, "-o", tmp_path / "p.png", "--dpi", 30)
        images.add((tmp_path / "p.png").read_bytes())
    assert len(images) == 2


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "name at least one statistic"),
        ({"a": "max(stpes)"}, "a: there is no column stpes. Did you mean steps"),
        ({"a": "weighted_mean(steps, w)"}, "a: there is no column w"),
        ({"a": "maximum(steps)"}, "a: there is no statistic maximum. Did you mean max"),
        ({"a": "max(steps) - min(steps)"}, "a: expected one statistic"),
        ({"a": "max(steps"}, "a: expected one statistic"),
        ({"a": max}, "a: expected one statistic"),
        ({"a": "quantile(steps)"}, r"a: write quantile\(x, 0.9\)"),
        ({"a": "quantile(steps, 90)"}, "a: a quantile is a number from 0 to 1, not 90"),
        ({"a": "max(steps.real)"}, "a: 'steps.real' is not allowed"),
        ({"a": "sum(flag(steps, 'land'))"}, "a: a result does not store the meanings"),
        ({"label": "max(steps)"}, "label: the table already has"),
        ({"a_lon": "max(lon)", "a": "argmax(lon)"}, "a: the table already has a column a_lon"),
        ({"=a": "max(steps)"}, "=a: a name has letters"),
    ],
)
def test_a_bad_statistic_is_named(result, asked, message):
    with pytest.raises(JobError, match=message):
        result.aggregate(**asked)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("sise > 1", "no column sise. Did you mean size"),
        ("size >", "cannot read the expression"),
        (3, "expected an expression"),
        (pd.Series([1, 2]), "expected True or False"),
        (pd.Series([True, False]), "This one has 2 rows"),
        (pd.DataFrame({"window": [pd.NaT], "label": 0}), "has no window or no label"),
        (pd.DataFrame({"window": [pd.Timestamp(0)], "label": 0, "a": False}), "where a is False"),
        (pd.DataFrame({"label": [0]}), "no column or index level named window"),
        (pd.DataFrame({"window": [0], "label": [0]}), "window must hold times"),
        (pd.DataFrame({"window": pd.to_datetime(["2020-01-01"]), "label": 99}), "no cluster 99"),
        (pd.DataFrame({"window": pd.to_datetime(["2021-01-01"]), "label": 0}), "at 2021-01-01"),
    ],
)
def test_a_bad_condition_is_explained(result, condition, message):
    with pytest.raises(JobError, match=f"select: .*{message}"):
        result.select(condition)
