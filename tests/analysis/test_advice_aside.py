"""Advice on parameters, where observations were set aside or lack a value."""

import numpy as np
import pytest

from coexdbscan import analysis, run
from coexdbscan.errors import JobError
from tests.archives import write_archive


def job_with(folder, where):
    lon = 10 + np.arange(40) / 100
    values = np.random.default_rng(0).normal(size=40)
    return {
        "input": write_archive(folder / "in", np.column_stack([lon, 0 * lon]), {"v": values}, 1),
        "features": {
            "around": {"local": "mean", "of": "v", "within": "50 km"},
            "root": "sqrt(v + 0 * around)",
        },
        "clustering": {"eps": "5 km", "min_samples": 2, "where": where},
        "output": str(folder / "out.zarr"),
    }


def test_suggest_blames_where_if_it_leaves_nothing(tmp_path, client):
    with pytest.raises(JobError, match=r"loosen clustering\.where"):
        analysis.suggest_eps(job_with(tmp_path, "v > 100"), client=client)


def test_a_held_out_fit_with_missing_values_is_refused(tmp_path, client):
    result = run(job_with(tmp_path, "v < 100"), client, progress=False)
    with pytest.raises(JobError, match="root is missing"):
        result.held_out_error(fit=("root", "v"))


def test_setting_the_missing_aside_gives_a_held_out_error(tmp_path, client):
    result = run(job_with(tmp_path, "not isnan(root)"), client, progress=False)
    assert np.isfinite(result.held_out_error(fit=("root", "v"))["held_out_mse"]).all()


def test_a_sweep_scores_a_window_that_is_all_set_aside(tmp_path, client):
    table = analysis.sweep(job_with(tmp_path, "v > 100"), truth="v", client=client, progress=False)
    assert table["clusters"].tolist() == [0]
    assert table["accuracy"].isna().all()


def test_stability_blames_where_if_it_leaves_nothing(tmp_path, client):
    result = run(job_with(tmp_path, "v > 100"), client, progress=False)
    with pytest.raises(JobError, match="set aside"):
        analysis.stability(result)
