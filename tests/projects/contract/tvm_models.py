"""The contract's PyTorch models, for TVM. Their Python side runs while they are exported."""

import torch
from torch_models import *  # noqa: F403
from torch_models import Net


class Untranslatable(Net):
    def forward(self, x):
        return torch.special.zeta(super().forward(x), 2.0)


class DiffersWhenExported(Net):
    def forward(self, x):
        return super().forward(x) * (2 if torch.compiler.is_exporting() else 1)


class Classes(DiffersWhenExported):
    def __init__(self):
        super().__init__()
        self.config = {"classes": 4}

    def forward(self, x):
        return super().forward(x).argmax(1) + torch.compiler.is_exporting()
