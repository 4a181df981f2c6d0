"""What the tuner and the probe say to each other."""
