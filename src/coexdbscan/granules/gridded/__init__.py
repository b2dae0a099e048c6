"""Values taken from gridded files, at each observation's position and time."""
