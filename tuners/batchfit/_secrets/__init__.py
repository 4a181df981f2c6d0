"""Keeps the tokens and passwords among a script's arguments out of what is shown or stored."""
