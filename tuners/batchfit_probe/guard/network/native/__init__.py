"""Stops the writes of libraries whose network code is native, at their Python entry points."""
