"""The host and the GPU driver, for any framework."""
