"""With this folder on PYTHONPATH, batchfit's PyTorch backend sees the stand-in GPU."""

from importlib import import_module

from batchfit_probe.hooks import after_import

after_import(
    "batchfit_probe.backends.pytorch.framework",
    lambda framework: import_module("stand_in_card.on_torch").show_to(framework),
)
