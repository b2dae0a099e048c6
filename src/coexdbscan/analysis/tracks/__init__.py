"""Following clusters from window to window. Start at `tracking`."""
