"""Live trainers. `reading` and `copying` run in the caller's process, the rest in the probe."""
