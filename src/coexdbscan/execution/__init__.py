"""Running tasks, in this process or on Dask, and starting clusters."""
