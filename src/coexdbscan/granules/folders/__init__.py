"""One view of local and remote folders, for the listing to walk. Start at `opening`."""
