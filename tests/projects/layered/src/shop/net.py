from torch import nn

from . import FEATURES


def build():
    return nn.Linear(FEATURES, 4)
