"""Hides the frameworks that take longest to import. Each Ray node lists the devices of all that
it has."""

import sys

sys.modules.update(dict.fromkeys(["tensorflow", "mindspore", "tvm"]))
