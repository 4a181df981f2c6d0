"""The `batchfit` command. Commands import what they need when they run, so --help stays quick."""

from batchfit_cli._app import main

__all__ = ["main"]
