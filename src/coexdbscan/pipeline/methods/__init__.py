"""The ways to cluster. A new one is a subclass of `method.Method` and a line in `registry`."""
