"""The stages that take one window from scratch to its group in the result."""
