"""One package for each framework or runtime."""
