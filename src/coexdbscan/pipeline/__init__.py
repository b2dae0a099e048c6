"""From a job and its granules to a stored result, on Dask."""
