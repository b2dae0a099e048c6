"""CoExDBSCAN on arrays. Start at `neighbourhoods`, then read `growth`."""
