"""What workers do with observations, from the spill to the written window."""
