"""From the files that a job names to observations. Start at `reader`."""
