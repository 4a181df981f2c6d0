"""Find a script's steps and count their samples, for each framework."""
