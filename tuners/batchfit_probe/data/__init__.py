"""Batches, for any framework."""
