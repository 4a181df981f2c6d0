"""Records the events of any PyTorch loop."""
