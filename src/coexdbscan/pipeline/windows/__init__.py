"""A window's observations: in memory, on scratch, and loaded whole or by tiles."""
