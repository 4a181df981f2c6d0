"""Keeps the secrets in a script's arguments and files out of what is shown or stored."""
