"""Tracks, against a scripted scene and against distances between all pairs."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from distributed import get_task_stream
from scipy.spatial.distance import cdist

from coexdbscan import run
from coexdbscan.analysis.tracks import overlaps
from coexdbscan.analysis.tracks.tracking import track
from coexdbscan.cli import main
from coexdbscan.core.sphere import KM_PER_DEGREE, arc_km, chord, lon_lat, unit_vectors
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.synthetic import scene_events, write_archive
from tests import archives

WINDOWS = 12


@pytest.fixture(scope="module")
def scene(tmp_path_factory, client):
    job = write_archive(
        tmp_path_factory.mktemp("scene"), 7 * WINDOWS, 600, per_window=7, scene=True
    )
    return run(job, client, progress=False)


@pytest.fixture
def clustered(tmp_path, client):
    """Clusters the (lon, lat) given for each day."""

    def cluster(days, eps_km=50, min_samples=1, **changes):
        time = np.concatenate([np.full(len(each), day * 86400.0) for day, each in days.items()])
        positions = np.concatenate(list(days.values()))
        job = {
            "input": archives.write_archive(tmp_path / "in", positions, {"time": time}, 1),
            "window": "1d",
            "clustering": {"eps": f"{eps_km} km", "min_samples": min_samples},
            "output": str(tmp_path / "out.zarr"),
        }
        return run(job | changes, client, progress=False)

    return cluster


def test_the_scene_is_recovered(scene):
    found, starts = track(scene), list(scene.windows.index)
    masses = archives.ranked(scene).groupby(["window", "label"]).truth.agg(lambda t: t.mode()[0])
    paths = found.paths.join(masses.astype(int), on=["window", "label"])
    mass = paths.set_index(["track", "window"]).truth

    def masses_at(tracks, window):
        return tuple(sorted(mass[t, starts[window]] for t in tracks if (t, starts[window]) in mass))

    events = []
    for event in found.events.itertuples():
        window, tracks = starts.index(event.window), pd.Series([event.track, event.other]).dropna()
        events.append((event.kind, window, *(masses_at(tracks, w) for w in (window - 1, window))))
    assert events == scene_events(WINDOWS)
    assert len(found.tracks) == 7

    crossing = paths[paths.truth == 0]
    assert crossing.lon.iloc[0] > 150 and crossing.lon.iloc[-1] < -150
    [row] = found.tracks.loc[crossing.track.unique()].itertuples()
    assert (row.began, row.ended, row.lifetime.days) == ("first window", "last window", 6)
    drift = 3 * (WINDOWS - 1) * KM_PER_DEGREE * np.cos(np.radians(48))
    assert row.distance_km == pytest.approx(drift, rel=0.2)


def test_tiles_change_nothing(scene, monkeypatch, tmp_path):
    whole = track(scene)
    monkeypatch.setattr(overlaps, "TILE_POINTS", 500)
    monkeypatch.setattr("coexdbscan.pipeline.sources.results._BATCH_OBSERVATIONS", 10_000)
    tiled = track(scene.path, scratch=tmp_path)
    for name in ("tracks", "paths", "events"):
        pd.testing.assert_frame_equal(getattr(tiled, name), getattr(whole, name))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("centre", [(0, 90), (180, 0), (180, -88)])
def test_overlaps_equal_those_of_all_pairs(clustered, monkeypatch, centre):
    monkeypatch.setattr(overlaps, "TILE_POINTS", 200)
    random, middle = np.random.default_rng(0), unit_vectors(*np.transpose([centre]))
    days = {d: np.transpose(lon_lat(middle + random.normal(0, 0.06, (900, 3)))) for d in (0, 1)}
    result = clustered(days, eps_km=40, min_samples=3)
    before, after = (each for _, each in archives.ranked(result).groupby("window"))
    close = cdist(*(unit_vectors(each.lon, each.lat) for each in (before, after))) <= chord(60)

    paths = track(result, 60, min_overlap=0).paths
    steps = paths.assign(earlier=paths.label.shift()).dropna()
    assert len(steps) > 15
    for step in steps.itertuples():
        pairs = close[before.label == step.earlier][:, after.label == step.label]
        assert step.overlap == (pairs.any(0).sum() + pairs.any(1).sum()) / sum(pairs.shape)


def test_a_step_over_the_pole(clustered):
    result = clustered({0: [(0, 89.9)], 1: [(180, 89.9)]})
    assert track(result, 22.3).tracks.distance_km.tolist() == [pytest.approx(0.2 * KM_PER_DEGREE)]
    assert track(result, 22.2).events.kind.tolist() == ["birth", "end"]


def test_a_gap_links_only_when_asked(clustered):
    result = clustered({day: [(0, 0)] for day in (0, 1, 4)})
    cut = track(result, max_gap=1)
    assert cut.tracks.ended.tolist() == ["gap", "last window"]
    assert cut.tracks.began.tolist() == ["first window", "gap"]
    assert cut.events.empty
    assert track(result, max_gap=2).tracks.lifetime.tolist() == [pd.Timedelta("5D")]


def test_a_window_of_noise_ends_tracks(clustered):
    pair = [(0, 0), (0.1, 0)]
    result = clustered({0: pair, 1: [(0, 0)], 2: pair}, min_samples=2)
    assert track(result).events.kind.tolist() == ["end", "birth"]
    for empty in (result.window("2020-01-02"), result.period("2030")):
        assert repr(track(empty)).startswith("<0 tracks")


def test_lasting_neighbours_neither_merge_nor_split(clustered):
    day = [(0.1 * k, 0) for k in range(30)] + [(0, 0.6)]
    found = track(clustered({0: day, 1: day[::-1]}), 100)
    assert found.paths["size"].tolist() == [30, 30, 1, 1]
    assert found.events.empty


def test_a_graze_is_no_link(clustered):
    line = np.array([(0.1 * k, 0) for k in range(100)])
    result = clustered({0: line, 1: line + np.array([10, 0])})
    assert len(track(result).tracks) == 2
    assert len(track(result, min_overlap=0.01).tracks) == 1


def km_between(first, second):
    return arc_km(np.linalg.norm(unit_vectors(*first) - unit_vectors(*second), axis=1))


@pytest.mark.parametrize("layout", ["grid", "equal areas"])
def test_centres_are_those_of_the_area(clustered, layout):
    """A disc of 1,800 km moves north by 4° a day, over the pole."""
    if layout == "grid":
        lon, lat = (each.ravel() for each in np.meshgrid(np.arange(-180, 180), np.arange(40.5, 90)))
    else:
        turn = np.arange(8000)
        lon, lat = turn * 137.50776 % 360 - 180, np.degrees(np.arcsin(1 - (turn + 0.5) / 20_000))
    centres = np.array([np.full(8, 170.0), np.arange(60, 92, 4)])
    discs = [km_between((lon, lat), centre[:, None]) < 1800 for centre in centres.T]
    found = track(clustered({d: np.c_[lon, lat][disc] for d, disc in enumerate(discs)}, 200))
    assert km_between((found.paths.lon, found.paths.lat), centres).max() < 20
    assert found.tracks.speed_km_h.item() == pytest.approx(4 * KM_PER_DEGREE / 24, rel=0.01)


def test_wide_pixels_count_for_more_in_a_swath(clustered):
    edges = np.cumsum(np.linspace(0.1, 0.3, 41))
    lon, lat = np.meshgrid((edges[1:] + edges[:-1]) / 2, np.arange(-10, 11) * 0.2)
    [step] = track(clustered({0: np.c_[lon.ravel(), lat.ravel()]})).paths.itertuples()
    assert (step.lon, step.lat) == pytest.approx((edges[[0, -1]].mean(), 0), abs=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("step", [(0.6, 0), (0.5, 0), (0.3, 0.6)], ids=str)
def test_fast_cells_keep_their_tracks_in_any_order_of_rows(clustered, step, seed):
    """Five cells lie 1° apart in a row. Each is wholly near two cells of the next day."""
    cell = np.array([(0, 0), (0.05, 0), (0, 0.05), (0.05, 0.05)])
    row = np.concatenate([cell + np.array([number, 0]) for number in range(5)])
    random = np.random.default_rng(seed)
    days = {day: random.permutation(row + day * np.array(step)) for day in range(4)}
    found = track(clustered(days, eps_km=10), 115)
    assert found.tracks.windows.tolist() == [4] * 5 and found.events.empty
    moves = found.paths.groupby("track")[["lon", "lat"]].diff().dropna()
    np.testing.assert_allclose(moves, [step] * 15, atol=0.01)


def test_a_perfect_tie_goes_the_same_way_in_any_order(clustered, tmp_path):
    ends = [(-0.5, 0), (0.5, 0)]
    for order in (1, -1):
        result = clustered({0: [(0, 0)], 1: ends[::order]}, output=str(tmp_path / f"{order}.zarr"))
        assert track(result, 60).tracks.last_lon.tolist() == [-0.5, 0.5]


def test_hourly_fields_in_a_daily_window_are_pointed_out(clustered, tmp_path):
    hours = {hour / 24: line(0, 5) for hour in range(48)}
    result = clustered(hours)
    with pytest.warns(UserWarning, match="about 24 times.*`window: 1h`"):
        track(result)
    printed = archives.command("track", result.path).stderr
    assert "Warning: Tracks may chain" in printed
    assert "`window: 1h`" in printed
    assert ".py" not in printed
    result = clustered(hours, window="1h", output=str(tmp_path / "hourly.zarr"))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Tracks may chain")
        track(result)


def test_bad_arguments(clustered, scene, monkeypatch):
    for name, value in [("distance_km", 0), ("min_overlap", 2), ("max_gap", -1)]:
        with pytest.raises(JobError, match=name):
            track(scene, **{name: value})
    with pytest.raises(JobError, match="`window`"):
        track(clustered({0: [(0, 0)]}, window=None))
    monkeypatch.setattr(overlaps, "_MOST_PAIRS", 30)
    with pytest.raises(TooLargeError, match="lower the distance"):
        track(scene, 20_000)


def test_from_the_command_line(scene, tmp_path):
    done = archives.command("track", scene.path, "--events", tmp_path / "events.csv")
    assert done.returncode == 0, done.stderr
    assert "1 birth, 1 split, 1 end, 1 merge" in done.stdout
    assert pd.read_csv(tmp_path / "events.csv").kind.tolist() == ["birth", "merge", "split", "end"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_link_needs_the_share_of_only_one_cluster(clustered, order):
    """All of the point is near the line, and a twentieth of the line is near the point."""
    line, point = [(0.1 * k, 0) for k in range(100)], [(0, 0)]
    found = track(clustered(dict(enumerate([line, point][::order]))), min_overlap=0.5)
    assert found.tracks.windows.tolist() == [2]


def test_dask_gives_the_tracks_of_threads(scene, client, monkeypatch, tmp_path, capfd):
    monkeypatch.setattr(overlaps, "TILE_POINTS", 2000)
    here = track(scene)
    assert capfd.readouterr() == ("", "")
    with get_task_stream(client) as stream:
        there = track(scene, client=client, scratch=tmp_path, progress=False)
    assert stream.data
    for name in ("tracks", "paths", "events"):
        pd.testing.assert_frame_equal(getattr(there, name), getattr(here, name))
    assert not list(tmp_path.iterdir())


def test_both_commands_write_the_same_tracks_on_a_scheduler(scene, client, tmp_path):
    options = ["--scheduler", client.scheduler.address, "--distance", "300km", "--max-gap", "1"]
    first, second = tmp_path / "track.csv", tmp_path / "export.csv"
    for words in (["track", scene.path, "-o", first], ["export", scene.path, "tracks", second]):
        with get_task_stream(client) as stream:
            done = CliRunner().invoke(main, [*map(str, words), *options])
        assert done.exit_code == 0, done.output
        assert stream.data
    assert first.read_bytes() == second.read_bytes()
    assert len(pd.read_csv(first)) == len(track(scene, 300).tracks)


def line(west, count, lat=0):
    return [(west + 0.1 * k, lat) for k in range(count)]


def drifting(seed, windows=15):
    """Seven discs in a row that cross the antimeridian, 55 km apart. A fifth of them are hidden."""
    random = np.random.default_rng(seed)
    hidden = (random.permutation(7 * windows) < 7 * windows // 5).reshape(windows, 7)
    days = {}
    for day in range(windows):
        parts = []
        for disc in np.flatnonzero(~hidden[day]):
            radius, angle = 0.5 * np.sqrt(random.random(200)), random.uniform(0, 2 * np.pi, 200)
            lon = 179 + 0.15 * day + radius * np.cos(angle)
            parts.append(np.column_stack([lon, 1.5 * disc + radius * np.sin(angle)]))
        days[day] = np.concatenate(parts)
    return days


@pytest.mark.parametrize("seed", [0, 1])
def test_hidden_clusters_leave_seven_tracks(clustered, seed):
    result = clustered(drifting(seed), eps_km=30)
    assert len(track(result, 60).tracks) > 14
    found = track(result, 60, max_gap=4)
    discs = (found.paths.lat / 1.5).round().groupby(found.paths.track).unique()
    assert sorted(map(list, discs)) == [[disc] for disc in range(7)]
    assert not found.events.kind.isin(["merge", "split"]).any()


def test_the_scene_with_a_fifth_of_its_clusters_left_out(scene):
    clusters = scene.clusters()
    hidden = clusters["lon"].sample(len(clusters) // 5, random_state=0)
    seen = scene.select(" and ".join(f"abs(lon - {lon}) > 1e-6" for lon in hidden))
    assert len(track(seen).tracks) > 10
    assert len(track(seen, max_gap=3).tracks) == 7


def test_a_hidden_cluster_waits_no_longer_than_asked(clustered, tmp_path):
    seen, other = line(0, 5), line(50, 5)
    result = clustered({0: seen + other, 1: other, 3: other + seen, 4: other})
    assert len(track(result, max_gap=1).tracks) == 3
    found = track(result, max_gap=2, scratch=tmp_path / "scratch")
    assert found.tracks.windows.tolist() == [2, 4]
    assert found.events.kind.tolist() == ["end"]


A, B, BOTH, FAR = line(0, 20), line(2.6, 15), line(0, 41), line(90, 1)


@pytest.mark.parametrize(
    ("days", "events"),
    [
        ([A + B, A, A + B], []),
        ([A + B, A, B, A + B], []),
        ([A + B, BOTH, A + B], ["merge", "split"]),
        ([A + B, A, BOTH], ["merge"]),
        ([A + B, [], BOTH], ["merge"]),
        ([BOTH, A, A + B], ["split"]),
        ([BOTH, [], A + B], ["split"]),
    ],
)
def test_merges_and_splits_across_a_gap(clustered, days, events):
    result = clustered({day: each + FAR for day, each in enumerate(days)})
    found = track(result, 130, max_gap=1)
    assert found.events.kind.tolist() == events
    assert (found.events.other == 0).all()
    if not events:
        assert (found.paths.groupby("track")["size"].nunique() == 1).all()


def test_observations_carry_their_track(clustered, scene, tmp_path):
    days = {0: [*line(0, 2), *line(9, 2), (20, 0), (30, 5)], 1: line(9, 2), 2: line(0, 2)}
    result = clustered(days, clustering={"eps": "50 km", "min_samples": 2, "where": "lat < 1"})
    found, expected = track(result, max_gap=1), [0, 0, 1, 1, -1, -3, 1, 1, 0, 0]
    assert found.observations["track"].chunks
    assert found.observations.compute().sortby("index")["track"].values.tolist() == expected

    grid = result.to_grid(0, tracks=found)
    assert grid["track"].values.tolist() == expected
    assert grid["label"].values[5] == -3
    assert grid["time"].dt.day.values.tolist() == [1] * 6 + [2, 2, 3, 3]
    last = track(result.period("2020-01-03"))
    assert result.to_grid(0, tracks=last)["track"].values[-4:].tolist() == [-1, -1, 0, 0]
    with pytest.raises(JobError, match="not those of"):
        found.numbers(scene)

    for name, read in (("o.nc", xr.load_dataset), ("o.csv", pd.read_csv)):
        words = ["export", result.path, "observations", tmp_path / name, "--tracks", "--max-gap", 1]
        done = CliRunner().invoke(main, list(map(str, words)))
        assert done.exit_code == 0, done.output
        table = read(tmp_path / name)
        assert table["track"].values[np.argsort(table["index"].values)].tolist() == expected
