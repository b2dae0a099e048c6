"""Under a merge constraint, who is with whom depends on neither the tiling nor the rows' order."""

import numpy as np
import pandas as pd
import pytest

from coexdbscan import CoExDBSCAN, MaxDifference, SameFit
from tests.archives import ranked, run_job, write_archive
from tests.reference import sky

TILINGS = [{}, {"size": 30}, {"max_points": 400}, {"size": 11}, {"size": 180}]
CASES = {
    "line": {"constraints": [SameFit(x="a", y="b")]},
    "even": {"constraints": [SameFit(y="c")]},
    "several": {"constraints": [SameFit(x="a", y=["b", "c"], n_clusters=25)]},
    "pair": {"constraints": [MaxDifference("a", 2), SameFit(x=["a", "c"], y="b")]},
    "subspace": {"constraints": [SameFit(x="a", y="b")], "subspace": {"c": 3}},
    "large": {"constraints": [SameFit(x="a", y="b", penalty=3)], "min_cluster_size": 40},
}


def scene(seed, count=3000):
    """Crowds at the poles and on the antimeridian, with regimes that cross them, and outliers."""
    rng = np.random.default_rng(seed)
    positions = sky(rng, count)
    positions[-100:] = positions[:100]
    lon, lat = positions.T
    regime = (np.floor(lon / 47 + np.sin(lat / 9)) + np.floor(lat / 23)).astype(int) % 5
    a, noise = rng.normal(size=count), rng.standard_t(3, (2, count)) / 5
    return positions, {"a": a, "b": (regime - 2) * a + noise[0], "c": regime + noise[1]}


@pytest.mark.parametrize("name", CASES)
def test_every_tiling_gives_the_estimators_regions(tmp_path, client, name):
    for k, tiles in enumerate(TILINGS):
        positions, columns = scene(k + len(name))
        eps = [300, 500, 900][k % 3] + 0.5
        source = write_archive(tmp_path / f"input{k}", positions, columns)
        result = run_job(client, tmp_path / f"{k}.zarr", source, eps, 4, tiles, **CASES[name])

        table = pd.DataFrame({"lon": positions[:, 0], "lat": positions[:, 1], **columns})
        model = CoExDBSCAN(eps, min_samples=4, metric="great_circle", spatial_dims=[0, 1])
        model.set_params(**CASES[name]).fit(table)
        found = ranked(result)
        np.testing.assert_array_equal(found.label, model.labels_)
        np.testing.assert_array_equal(np.flatnonzero(found.is_core), model.core_sample_indices_)
        assert model.labels_.max() > 5
