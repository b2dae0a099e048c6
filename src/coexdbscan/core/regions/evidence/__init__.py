"""Testing each border against spatially correlated noise. Start at `weighing`."""
