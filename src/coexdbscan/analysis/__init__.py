"""Plots, choosing parameters, stability, tracks and export."""

import lazy_loader

# Names load on first use, so that only plots need matplotlib.
# They are listed in __init__.pyi, where type checkers and editors see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
