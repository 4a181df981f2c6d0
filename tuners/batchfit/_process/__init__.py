"""Starts, watches and ends probes."""
