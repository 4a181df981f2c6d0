"""The models that the CPU benchmarks tune, and a plain training loop for them.

Nothing here imports batchfit: the loop is the independent reference.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import torch
from torch import nn

CLASSES = 10


def _mlp() -> nn.Module:
    hidden = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(1024, CLASSES))


def _cnn() -> nn.Module:
    layers = []
    for before, after in ((3, 32), (32, 64), (64, 128)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 16, CLASSES))


class _Text(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.embed, self.encoder, self.head = nn.Embedding(1000, 128), encoder, nn.Linear(128, 10)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.encoder(self.embed(ids))
        return self.head((hidden[0] if isinstance(hidden, tuple) else hidden).mean(1))


def _transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return _Text(nn.TransformerEncoder(layer, 2))


def _vision(name: str, **args: object) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import torchvision

        return torchvision.models.get_model(name, num_classes=CLASSES, **args)

    return make


def _vit() -> nn.Module:
    import torchvision

    return torchvision.models.VisionTransformer(64, 8, 4, 4, 128, 512, num_classes=CLASSES)


# Each model with the shape of one sample; a one-dimensional shape below 100 means token ids.
MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "mlp": (_mlp, (784,)),
    "cnn": (_cnn, (3, 32, 32)),
    "resnet18": (_vision("resnet18"), (3, 64, 64)),
    "transformer": (_transformer, (64,)),
    "lstm": (lambda: _Text(nn.LSTM(128, 128, 2, batch_first=True)), (96,)),
    "vit": (_vit, (3, 64, 64)),
    "mobilenet_v2": (_vision("mobilenet_v2"), (3, 96, 96)),
    "shufflenet": (_vision("shufflenet_v2_x1_0"), (3, 128, 128)),
    "squeezenet": (_vision("squeezenet1_1"), (3, 128, 128)),
    "efficientnet": (_vision("efficientnet_b0"), (3, 96, 96)),
}


def make_model(name: str) -> nn.Module:
    return MODELS[name][0]()


def make_batch(size: int, name: str) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (size, *MODELS[name][1])
    is_text = len(shape) == 2 and shape[1] < 100
    inputs = torch.randint(1000, shape) if is_text else torch.rand(shape)
    return inputs, torch.randint(CLASSES, (size,))


class PlainLoop:
    def __init__(self, name: str) -> None:
        self.name = name
        self.model = make_model(name)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-6)

    def step(self, batch: tuple[torch.Tensor, torch.Tensor], dtype: str = "fp32") -> None:
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bf16"):
            loss = nn.functional.cross_entropy(self.model(batch[0]), batch[1])
        loss.backward()
        self.optimizer.step()

    def rate(self, size: int, dtype: str, seconds: float, warm_up: int = 1) -> float:
        """Samples per second over at least `seconds`."""
        batch = make_batch(size, self.name)
        for _ in range(warm_up):
            self.step(batch, dtype)
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            self.step(batch, dtype)
            steps += 1
        return steps * size / (time.perf_counter() - start)
