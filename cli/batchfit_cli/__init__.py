"""The `batchfit` command."""

from batchfit_cli._commands import main

__all__ = ["main"]
