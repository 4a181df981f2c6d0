"""Small real models, each awkward in one way."""

import ctypes
import mmap
import os
import time
import warnings
from collections import OrderedDict  # noqa: F401 - an imported name, which the service must refuse
from pathlib import Path

import torch
from torch import nn

KEPT = []


def filled(mebibytes):
    return torch.ones(int(mebibytes * 2**20), dtype=torch.uint8)


def log(file, *words):
    with Path(file).open("a") as opened:
        print(*words, file=opened)


class Plain(nn.Module):
    def __init__(self, pause=0.0, log_file=None):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 4))
        self.pause, self.log_file = pause, log_file

    def forward(self, x):
        if self.log_file:
            log(self.log_file, os.getpid(), len(x))
        time.sleep(self.pause)
        return self.layers(self.quirk(x))

    def quirk(self, x):
        return x


def normalised():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 4))


class Spiky(Plain):
    """Holds 16 MiB a sample for an instant."""

    def quirk(self, x):
        filled(16 * len(x))
        return x


class Greedy(Plain):
    """From 8 samples on it takes memory without end, and never raises."""

    def quirk(self, x):
        while len(x) >= 8 and len(KEPT) < 400:
            KEPT.append(filled(8))
            time.sleep(0.002)
        return x


class LateSpike(Plain):
    """At 8 samples or more, only a long run shows its real peak."""

    size, streak = 0, 0

    def quirk(self, x):
        self.size, self.streak = len(x), self.streak + 1 if len(x) == self.size else 1
        if len(x) >= 8 and self.streak > 14:
            filled(400)
        return x


class Hoarder(Plain):
    """Keeps a large cache after it has seen two samples at once."""

    def quirk(self, x):
        if len(x) == 2 and not KEPT:
            KEPT.append(filled(300))
        return x


class Leaky(Plain):
    def quirk(self, x):
        KEPT.append(filled(1))
        return x


class Overflowing(Plain):
    """Its fp16 gradients overflow until the scaler has backed off a few times."""

    def forward(self, x):
        return super().forward(x) * 30


class HeavyState(torch.optim.SGD):
    def step(self, closure=None):
        if not KEPT:
            KEPT.append(filled(200))
        return super().step(closure)


def heavy_optimizer(model):
    return HeavyState(model.parameters(), lr=1e-9)


class WrongInHalf(Plain):
    """Slow in fp32. In bf16 it rounds its signal away; in fp16 it overflows."""

    def forward(self, x):
        output = super().forward(x)
        time.sleep(0.05 * (output.dtype == torch.float32))
        if output.dtype == torch.float16:
            return output * 1e4 * 1e4
        return (output + 300) - 300


class RefusesAutocast(Plain):
    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            return super().forward(x)


class HugeInFp32(Plain):
    def quirk(self, x):
        if not torch.is_autocast_enabled("cpu"):
            filled(2**30)
        return x


class FailsAbove(Plain):
    """Fails beyond 8 samples, in the way named."""

    def __init__(self, how, **options):
        super().__init__(**options)
        self.how = how

    def quirk(self, x):
        if len(x) <= 8:
            return x
        if self.how == "abort":
            os.write(2, b"failed assertion `Error: total bytes of NDArray > 2**32'\n")
            os.abort()
        if self.how == "segfault":
            ctypes.string_at(0)
        if self.how == "hang":
            time.sleep(10**6)
        if self.how == "silent":
            os.write(2, b"Error: command buffer exited with error status.\n")
            time.sleep(0.5)
            return x
        raise RuntimeError(self.how)


class SlowStart(Plain):
    """Searches kernels for each new size above one."""

    def quirk(self, x):
        if len(x) > 1 and len(x) not in KEPT:
            KEPT.append(len(x))
            time.sleep(3)
        return x


class Broken(Plain):
    def quirk(self, x):
        return x @ torch.ones(5, 5)


class Unruly(Plain):
    """Floods its output with text that looks like replies, and reads its input."""

    def __init__(self):
        super().__init__()
        os.write(1, b'{"result": null, "notes": []}\n\xff\xfe' * 200_000)
        os.read(0, 1)
        print("secrets:", os.environ.get("BATCHFIT_TOKEN"), "<b>hello</b>")
        warnings.warn(
            "The operator 'aten::odd' is not currently supported on the MPS backend and "
            "will fall back to run on the CPU.",
            stacklevel=1,
        )


class Stuck(Plain):
    """Holds the interpreter's lock for good, as native code can."""

    def quirk(self, x):
        ctypes.PyDLL(None).sleep(10**6)


class Sequences(nn.Module):
    def __init__(self, log_file=None):
        super().__init__()
        self.embed, self.log_file = nn.Embedding(50, 4), log_file

    def forward(self, ids):
        if self.log_file:
            log(self.log_file, *ids.shape)
        # As attention would, it needs much more memory for a long sequence.
        with mmap.mmap(-1, 1 + 4096 * ids.numel()) as scratch:
            scratch[::4096] = b"x" * (ids.numel() + 1)
        return self.embed(ids).mean(1)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.linear = nn.Embedding(50, 4), nn.Linear(8, 4)

    def forward(self, features, ids):
        return self.linear(features) + self.embed(ids).mean(1)


class OwnLoss(TwoInputs):
    def forward(self, features, ids, labels=None):
        logits = super().forward(features, ids)
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, images, targets=None):
        pooled = torch.stack([self.conv(image).mean((1, 2)) for image in images])
        boxes = torch.stack([target["boxes"].mean(0) for target in targets])
        return {"box": (pooled - boxes).abs().mean(), "size": pooled.square().mean()}


def scripted():
    return torch.jit.script(nn.Sequential(nn.Linear(8, 4)))


def pixels():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def paired_loss(model, batch):
    return (model(batch["left"]) - model(batch["right"])).square().mean()


class CountingSGD(torch.optim.SGD):
    def __init__(self, model):
        super().__init__(model.parameters(), lr=1e-6)
        self.log_file = model.log_file

    def step(self, closure=None):
        log(self.log_file, "update")
        return super().step(closure)
