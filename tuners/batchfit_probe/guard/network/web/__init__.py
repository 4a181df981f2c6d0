"""Stops writes over HTTP, which is also how the object stores are reached."""
