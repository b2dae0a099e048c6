"""Density-based clustering with constrained expansion, for satellite archives of any size."""

import lazy_loader

__version__ = "0.3.0"

# Names load on first use, so that a worker never pays for scikit-learn, nor the estimator for Dask.
# They are listed in __init__.pyi, where type checkers and editors see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
