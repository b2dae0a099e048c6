"""From granules, or from the rows that a result has stored, to a window's observations."""
