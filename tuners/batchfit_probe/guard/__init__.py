"""Keeps a trial from changing the user's files, here or on a server."""
