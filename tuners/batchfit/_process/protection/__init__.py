"""The tuner's part in keeping trials from changing the user's files; `batchfit_probe.guard` is the
probe's."""
