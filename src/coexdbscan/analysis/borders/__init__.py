"""The borders between regions: their table, and their lines on the sphere."""
