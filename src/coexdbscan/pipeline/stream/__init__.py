"""Reading granules in order of time, and handing over each window when it is whole."""
