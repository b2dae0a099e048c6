"""The CF conventions, and those of other product families: what a stored array means."""
