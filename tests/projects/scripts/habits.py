"""One training loop for each habit of real scripts, chosen by --habit."""

import argparse
import os
import subprocess
import sys
import time

import torch
from layers import make_model
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--habit", default="loader")
parser.add_argument("-b", "--batch-size", type=int, default=16)
parser.add_argument("--test-batch-size", type=int, default=50)
parser.add_argument("--accumulate", type=int, default=2)
parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
parser.add_argument("--samples", type=int, default=4096)
parser.add_argument("--epochs", type=int, default=1000)
parser.add_argument("--out", default="out")
args = parser.parse_args()

size = args.batch_size
inputs, targets = torch.randn(args.samples, 12), torch.randn(args.samples, 1)
data = TensorDataset(inputs, targets)
model = make_model()


def loss_of(x, y):
    with torch.autocast("cpu", enabled=args.precision == "bfloat16"):
        return (model(x) - y).square().mean()


def batches(loader=None):
    for _ in range(args.epochs):
        yield from DataLoader(data, size, shuffle=True) if loader is None else loader


def slices():
    for _ in range(args.epochs):
        yield from zip(inputs.split(size), targets.split(size), strict=True)


def train(source, each_step=lambda: None):
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    for x, y in source:
        optimizer.zero_grad()
        loss_of(x, y).backward()
        optimizer.step()
        schedule.step()
        each_step()


def loader():
    train(batches())


def hungry():
    """A sample needs 32 MiB."""
    train(batches(), lambda: torch.ones(size, 8 * 2**20))


def workers():
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    train(batches(DataLoader(data, size, num_workers=2, multiprocessing_context="fork")))


def stream():
    class Samples(IterableDataset):
        def __iter__(self):
            return zip(inputs, targets, strict=True)

    train(batches(DataLoader(Samples(), size)))


def sliced():
    train(slices())


def kept():
    train(batches(list(DataLoader(data, size))))


def time_first():
    network = torch.nn.GRU(12, 4)
    for _ in range(10**6):
        network(torch.randn(5, size, 12))[0].sum().backward()
        with torch.no_grad():
            for weight in network.parameters():
                weight -= 1e-6 * weight.grad


def accumulating(source=None):
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for count, (x, y) in enumerate(source or batches(), 1):
        loss_of(x, y).backward()
        if count % args.accumulate == 0:
            optimizer.step()


def accumulating_slices():
    accumulating(slices())


def adversarial(source=None):
    generator = torch.nn.Linear(3, 12)
    first, second = (torch.optim.Adam(m.parameters()) for m in (model, generator))
    for x, _ in source or batches():
        model(x).mean().backward()
        fake = generator(torch.randn(len(x), 3))
        model(fake.detach()).mean().backward()
        first.step()
        model(fake).mean().backward()
        second.step()


def adversarial_slices():
    adversarial(slices())


def lbfgs():
    optimizer = torch.optim.LBFGS(model.parameters(), 1e-3, max_iter=3)
    for x, y in slices():

        def closure(x=x, y=y):
            (loss := loss_of(x, y)).backward()
            return loss

        optimizer.step(closure)


def overflowing():
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cpu", 2.0**127)
    for x, y in batches():
        optimizer.zero_grad()
        scaler.scale(100 * loss_of(x, y)).backward()
        scaler.step(optimizer)
        scaler.update()


def functional():
    optimizer = torch.optim.SGD(weights := list(model.parameters()), 1e-3)
    for x, y in batches():
        for weight, slope in zip(weights, torch.autograd.grad(loss_of(x, y), weights), strict=True):
            weight.grad = slope
        optimizer.step()


def compiled():
    global model
    model = torch.compile(model, backend="eager", fullgraph=True)
    loader()


def compiled_step():
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    @torch.compile(backend="eager")
    def step(x, y):
        loss_of(x, y).backward()
        optimizer.step()

    for x, y in batches():
        step(x, y)


def halved():
    train(batches(DataLoader(data, size // 2)))


def ignoring():
    train(batches(DataLoader(data, len(data) // 256)))


def validating():
    def epochs():
        for _ in range(args.epochs):
            model.eval()
            with torch.no_grad():
                for x, _ in DataLoader(data, args.test_batch_size):
                    model(x)
            time.sleep(0.3)
            model.train()
            yield from DataLoader(data, size)

    train(epochs())


def inferring():
    with torch.no_grad():
        for x, _ in slices():
            model(x)


def swallowing():
    def allocate():
        try:  # noqa: SIM105
            torch.empty(2**60 if size > 16 else 1, dtype=torch.uint8)
        except:  # noqa: E722
            pass

    train(batches(), allocate)


def importing():
    import extra  # noqa: F401

    loader()


def dividing():
    accumulating(batches(DataLoader(data, size // args.accumulate)))


def tokens():
    lengths = [10, 30] * 200
    groups = [[n] * max(1, size // n) for n in lengths]
    sentences = [torch.ones(n, 12) for n in range(31)]
    train((x, 0) for x in batches(DataLoader(sentences, batch_sampler=groups)))


def repeating():
    class Forever:
        sampler = torch.utils.data.BatchSampler(range(len(data)), size, False)

        def __iter__(self):
            while True:
                yield from self.sampler

    train(DataLoader(data, batch_sampler=Forever()))


def endless():
    sampler = torch.utils.data.RandomSampler(data, replacement=True, num_samples=10**10)
    train(DataLoader(data, size, sampler=sampler))


def accumulating_in_epochs():
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(args.epochs):
        for count, (x, y) in enumerate(DataLoader(data, size), 1):
            loss_of(x, y).backward()
            if count % args.accumulate == 0:
                optimizer.step()


def slow():
    def collate(rows):
        time.sleep(0.1 * len(rows))
        return torch.utils.data.default_collate(rows)

    train(DataLoader(data, size, collate_fn=collate))


def terminal():
    lines, columns = map(int, os.popen("stty size").read().split())
    assert (columns, lines) == os.get_terminal_size()
    assert sys.stdin.read() == ""
    loader()


def failing():
    print("reading the labels")
    raise KeyError("label")


def distributed():
    print(os.environ["LOCAL_RANK"])


sys.exit(globals()[args.habit]())
