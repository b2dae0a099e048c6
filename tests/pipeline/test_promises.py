"""What tiling may and may not change, against the slow reference."""

import numpy as np
import pandas as pd
import pytest

from coexdbscan import MaxDifference, MSEChange, run
from tests.archives import ranked, run_job, write_archive
from tests.reference import (
    ADMIT_GATES,
    CONSTRAINTS,
    EXPAND_GATES,
    RADIUS_KM,
    WITHOUT_GATES,
    AboveMedian,
    distances,
    features,
    reference,
    sky,
    tiled_reference,
)

pytestmark = pytest.mark.slow

TILINGS = [{"size": 30}, {"max_points": 120}, {"size": 11}, {"size": 180}]


class Scene:
    def __init__(self, folder, client, seed):
        rng = np.random.default_rng(seed)
        self.positions, self.columns = sky(rng, 700), features(rng, 700)
        self.columns |= {"w": rng.integers(0, 12, 700) / 4, "time": rng.permutation(700) * 10.0}
        self.eps, self.least = rng.choice([400, 700, 1500]) + rng.random(), int(rng.integers(3, 9))
        self.close = distances(self.positions, "great_circle") <= self.eps
        self.source = write_archive(folder / f"input{seed}", self.positions, self.columns)
        self.outputs = (folder / f"{seed}-{number}.zarr" for number in range(100))
        self.client = client

    def run(self, tiles, **clustering):
        output = next(self.outputs)
        return run_job(self.client, output, self.source, self.eps, self.least, tiles, **clustering)

    def reference(self, constraints=(), **options):
        return reference(self.close, self.least, constraints, self.columns, **options)


@pytest.fixture
def scene(tmp_path, client):
    return lambda seed: Scene(tmp_path, client, seed)


def assert_labels(result, expected):
    found = ranked(result)
    np.testing.assert_array_equal(found.is_core, expected[1])
    np.testing.assert_array_equal(found.label, expected[0])


@pytest.mark.parametrize("name", WITHOUT_GATES)
def test_without_gates_every_tiling_gives_the_same_labels(scene, name):
    for k, tiles in enumerate(TILINGS):
        each = scene(k + len(name))
        result = each.run(tiles, constraints=WITHOUT_GATES[name])
        assert_labels(result, each.reference(WITHOUT_GATES[name]))
        assert result.records[0].tiles > 1


@pytest.mark.parametrize("tiles", TILINGS, ids=str)
def test_an_open_gate_changes_nothing(scene, tiles):
    each, pair = scene(3), MaxDifference("a", 1.5)
    result = each.run(tiles, constraints=[pair, MSEChange("a", "c", 1e9)])
    assert_labels(result, each.reference([pair]))


@pytest.mark.parametrize("name", EXPAND_GATES | ADMIT_GATES)
def test_gates_are_exact_in_one_tile_and_on_request(scene, name):
    exact = {} if name in ADMIT_GATES else {"exact": True}
    for k, tiles in enumerate([{}, *(tiling | exact for tiling in TILINGS[:3])]):
        each = scene(k + len(name))
        assert_labels(
            each.run(tiles, constraints=CONSTRAINTS[name]), each.reference(CONSTRAINTS[name])
        )


@pytest.mark.parametrize("name", EXPAND_GATES)
def test_tiled_expand_gates_only_divide_dbscans_clusters(scene, name):
    for k, tiles in enumerate(TILINGS[:3]):
        each = scene(k + len(name))
        found = ranked(each.run(tiles, constraints=EXPAND_GATES[name]))
        plain, core = each.reference([c for c in EXPAND_GATES[name] if c.kind == "pair"])
        np.testing.assert_array_equal(found.is_core, core)
        in_order_of_first_core = found.label[core].unique()
        np.testing.assert_array_equal(in_order_of_first_core, np.arange(found.label.max() + 1))
        assert (pd.Series(plain[core]).groupby(found.label[core].values).nunique() == 1).all()
        assert (found.label[plain < 0] < 0).all()
        assert found.label.max() > plain.max()


@pytest.mark.parametrize("tiles", [{"size": 60}, {"max_points": 250}], ids=str)
def test_tiled_expand_gates_give_the_labels_of_the_tiled_reference(scene, tiles):
    each, gates = scene(1), EXPAND_GATES["own_expand"]
    result = each.run(tiles, constraints=gates)
    boxes = result.tiles()[["west", "east", "south", "north"]].to_numpy()
    expected = tiled_reference(each.positions, boxes, each.eps, each.least, gates, each.columns)
    assert_labels(result, expected)
    assert result.records[0].joins > 0


@pytest.mark.parametrize("tiles", [{}, *TILINGS[:2]], ids=str)
def test_weights_core_predicates_time_and_the_subspace(scene, tiles):
    each = scene(8)
    assert_labels(each.run(tiles, weight="w"), each.reference(weights=each.columns["w"]))
    assert_labels(each.run(tiles, core=AboveMedian("b")), each.reference(core=AboveMedian("b")))
    in_time = [{"type": "max_difference", "dim": "time", "limit": "30 min"}]
    assert_labels(
        each.run(tiles, constraints=in_time), each.reference([MaxDifference("time", 1800)])
    )

    angles = distances(each.positions, "great_circle") / RADIUS_KM
    chords = np.sin(angles / 2) / np.sin(each.eps / RADIUS_KM / 2)
    each.close = (
        chords**2 + (np.subtract.outer(each.columns["a"], each.columns["a"]) / 0.8) ** 2 <= 1
    )
    assert_labels(each.run(tiles, subspace={"a": 0.8}), each.reference())


def test_labels_do_not_depend_on_workers_listing_order_or_batches(tmp_path, client):
    rng = np.random.default_rng(0)
    source = write_archive(tmp_path / "in", sky(rng, 5000), features(rng, 5000), granules=24)
    gate = [MSEChange("a", "c", 0.002)]
    first = run_job(
        client, tmp_path / "a.zarr", source, 300, 5, {"max_points": 900}, constraints=gate
    )
    files = [str(path) for path in rng.permutation(list((tmp_path / "in").iterdir()))]
    for workers, memory in ((1, "600MB"), (3, "2GB")):
        job = first.job.document() | {"output": str(tmp_path / f"{workers}.zarr")}
        job["input"]["granules"] = files
        other = run(job, workers=workers, memory=memory, progress=False)
        pd.testing.assert_frame_equal(ranked(other), ranked(first), check_exact=True)
        pd.testing.assert_frame_equal(other.clusters(), first.clusters(), check_exact=True)
        pd.testing.assert_frame_equal(other.tiles(), first.tiles())
    assert first.records[0].joins > 0


@pytest.mark.parametrize(("outlier", "clusters", "joins"), [(0.0, 1, 1), (50.0, 2, 0)])
def test_a_gate_decides_whether_a_link_crosses_an_edge(tmp_path, client, outlier, clusters, joins):
    """A chain crosses longitude 0. Its last western point is on the line y = x, or far off it."""
    lon = np.arange(-5.5, 6)
    columns = {"x": lon, "y": lon + outlier * (lon == -0.5)}
    source = write_archive(tmp_path / "in", np.column_stack([lon, 0 * lon + 1]), columns)
    gate = [MSEChange("x", "y", 0.1)]
    result = run_job(client, tmp_path / "out", source, 120, 2, {"size": 30}, constraints=gate)
    assert ranked(result).label.tolist() == [0] * 6 + [clusters - 1] * 6
    assert (result.records[0].tiles, result.records[0].joins) == (2, joins)
