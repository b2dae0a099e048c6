"""Statistics of a value within a distance of each point, on the sphere. Start at `field`."""
