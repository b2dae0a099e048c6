"""Help before a run: `init` writes a job, and `check` says what it would do."""
