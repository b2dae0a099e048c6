"""The stored result: its format, committing to it, and reading it."""
