"""Runs a user's own program for a few steps, and watches it."""
