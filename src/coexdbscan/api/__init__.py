"""What users hold: `run`, `open_result` and `Result`."""
