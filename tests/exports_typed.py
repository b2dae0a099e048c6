"""What type checkers see of the lazy exports. `make lint` checks this, and nothing runs it."""

from typing import assert_type

from matplotlib.figure import Figure

import coexdbscan
from coexdbscan import analysis
from coexdbscan.api.result import Result
from coexdbscan.core.estimator import CoExDBSCAN


def exports() -> None:
    result = coexdbscan.open_result("result.zarr")
    assert_type(result, Result)
    assert_type(result.window().period(), Result)
    assert_type(coexdbscan.run("job.yaml"), Result)
    assert_type(coexdbscan.CoExDBSCAN(), CoExDBSCAN)
    assert_type(coexdbscan.__version__, str)
    assert_type(analysis.plot_windows(result), Figure)
    assert_type(analysis.adjusted_rand([0], [0]), float)
