"""The disposable process that runs a model. Private to batchfit: nothing here is public API.

It needs only the standard library and the framework, on Python 3.10 or later.
"""
