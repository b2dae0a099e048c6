"""Statistics of any expression over each cluster of a stored result."""
