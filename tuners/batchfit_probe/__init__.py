"""The disposable process that runs a model. Only `batchfit_probe.extension` is public.

It needs only the standard library and the framework, on Python 3.10 or later.
"""
