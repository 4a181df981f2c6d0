"""Training loops in many styles, whose work is sleeping for known times.

    python styles.py --style NAME [--batch-size N] [--seconds S]

Each loop calls `trained` with the samples that it has just learnt from. With `--seconds`, the last
line is the rate of a plain run, without the time that it spent in `not_training`.
"""

import argparse
import contextlib
import copy
import itertools
import queue
import random
import threading
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--style", required=True)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--seconds", type=float)
parser.add_argument("--pass-seconds", type=float, default=0.01)
args = parser.parse_args()
size, FOREVER = args.batch_size, range(10**9)
X, Y = torch.randn(8192, 6), torch.randn(8192, 1)
DATA = TensorDataset(X, Y)
STYLES = {}
_totals = {"start": None, "samples": 0, "aside": 0.0}


def style(function):
    STYLES[function.__name__] = function
    return function


def work(passes):
    time.sleep(passes * args.pass_seconds)


def trained(samples):
    now = time.perf_counter()
    if _totals["start"] is None:
        _totals.update(start=now, aside=0.0)
        return
    _totals["samples"] += samples
    if args.seconds and (spent := now - _totals["start"] - _totals["aside"]) > args.seconds:
        print(_totals["samples"] / spent)
        raise SystemExit


@contextlib.contextmanager
def not_training():
    start = time.perf_counter()
    yield
    _totals["aside"] += time.perf_counter() - start


class Net(nn.Linear):
    def __init__(self, inputs=6, outputs=1):
        super().__init__(inputs, outputs)

    def forward(self, x):
        work(1)
        return super().forward(x)


def sgd(*modules):
    return torch.optim.SGD([p for module in modules for p in module.parameters()], 1e-4)


model = Net()
optimizer = sgd(model)


def update(loss, own=optimizer):
    own.zero_grad()
    loss.backward()
    own.step()


def batches(data=DATA, batch_size=size, **keys):
    for _ in FOREVER:
        yield from DataLoader(data, batch_size, drop_last=True, **keys)


def drawn(count=size):
    return X[torch.randint(len(X), (count,))]


def evaluate(source):
    model.eval()
    with torch.no_grad():
        for x in source:
            model(x)
    model.train()


@style
def plain():
    for x, y in batches():
        update((model(x) - y).square().mean())
        trained(len(x))


@style
def pseudo_labels():
    for _ in FOREVER:
        x = drawn()
        evaluate([x] * 4)
        update(model(x).mean())
        trained(size)


@style
def adversarial_examples():
    for _ in FOREVER:
        x = drawn()
        model.eval()
        for _ in range(3):
            x = x.detach().requires_grad_()
            model(x).sum().backward()
            x = x + 0.01 * x.grad.sign()
        model.train()
        update(model(x.detach()).mean())
        trained(size)


@style
def free_adversarial():
    """Several updates on each batch."""
    for x, _ in batches():
        for _ in range(3):
            update(model(x).mean())
        trained(size)


@style
def sharpness_aware():
    for _ in FOREVER:
        model(x := drawn()).mean().backward()
        update(model(x).mean())
        trained(size)


@style
def distillation():
    teacher = Net().eval()
    for x, _ in batches():
        with torch.no_grad():
            target = teacher(x)
        update((model(x) - target).square().mean())
        trained(size)


@style
def mean_teacher():
    teacher = copy.deepcopy(model)
    for (x, _), (u, _) in zip(batches(), batches(batch_size=3 * size), strict=False):
        with torch.no_grad():
            target = teacher(u)
        update(model(x).mean() + (model(u) - target).square().mean())
        trained(size)


def _gan(real_batches, critic_steps):
    generator = Net(3, 6)
    second = sgd(generator)
    for _ in FOREVER:
        for x in itertools.islice(real_batches, critic_steps):
            with torch.no_grad():
                fake = generator(torch.randn(size, 3))
            update(model(fake).mean() - model(x).mean())
        update(-model(generator(torch.randn(size, 3))).mean(), second)
        trained(critic_steps * size)


@style
def gan_with_five_critic_steps():
    _gan((x for x, _ in batches()), 5)


@style
def gan_without_a_loader():
    _gan((drawn() for _ in FOREVER), 3)


@style
def lazy_regularizer():
    for step, (x, _) in enumerate(batches(), 1):
        update(model(x).mean())
        if step % 16 == 0:
            update(sum(model(x).square().mean() for _ in range(8)))
        trained(size)


@style
def replay_buffer():
    target = copy.deepcopy(model)
    for step in FOREVER:
        if step < 2000:
            nn.functional.linear(torch.randn(1, 6), model.weight)
            continue
        model(torch.randn(1, 6)).argmax()
        if step % 4 == 0:
            with torch.no_grad():
                goal = target(x := drawn())
            update((model(x) - goal).square().mean())
            trained(size)


@style
def delayed_actor():
    actor = Net(6, 6)
    second = sgd(actor)
    for step in FOREVER:
        with torch.no_grad():
            actor(torch.randn(1, 6))
        update(model(x := drawn()).square().mean())
        if step % 2:
            update(-model(actor(x)).mean(), second)
        trained(size)


@style
def rollouts():
    """Collects, and then makes a few updates from a new loader."""
    for _ in FOREVER:
        evaluate(torch.randn(6, 1, 6))
        for (x,) in DataLoader(TensorDataset(drawn(4 * size)), size):
            update(model(x).mean())
        trained(4 * size)


def _cache_gradients(x):
    with torch.no_grad():
        outputs = torch.cat([model(chunk) for chunk in x.split(4)])
    outputs.requires_grad_().square().mean().backward()
    for chunk, slope in zip(x.split(4), outputs.grad.split(4), strict=True):
        model(chunk).backward(slope)
    optimizer.step()
    trained(len(x))


@style
def gradient_caching():
    for x, _ in batches():
        _cache_gradients(x)


@style
def gradient_caching_without_a_loader():
    for _ in FOREVER:
        _cache_gradients(drawn())


@style
def size_of_a_whole_update():
    for step, (x, _) in enumerate(batches(batch_size=4), 1):
        model(x).mean().backward()
        if step % (size // 4) == 0:
            optimizer.step()
            trained(size)


@style
def size_of_a_chunk():
    for x, _ in batches(batch_size=64):
        with torch.no_grad():
            for chunk in x.split(size):
                model(chunk)
        for chunk in x.split(size):
            model(chunk).mean().backward()
        optimizer.step()
        trained(64)


@style
def two_loaders():
    labelled = batches(Subset(DATA, range(100)))
    for u, _ in batches(batch_size=7 * size):
        x, _ = next(labelled)
        update(model(torch.cat([x, u])).mean())
        trained(size)


@style
def cycled_loader():
    labelled = itertools.cycle(DataLoader(Subset(DATA, range(3 * size)), size))
    for (x, _), (u, _) in zip(labelled, batches(batch_size=2 * size), strict=False):
        update(model(u).mean() + model(x).mean())
        trained(size)


@style
def k_fold():
    for _ in FOREVER:
        net = Net()
        own = sgd(net)
        for x, _ in DataLoader(Subset(DATA, range(20 * size)), size):
            update(net(x).mean(), own)
            trained(size)
        with not_training(), torch.no_grad():
            for x, _ in DataLoader(Subset(DATA, range(10 * size)), size):
                net.eval()(x)


@style
def phases():
    """One piece of code trains and validates."""
    loaders = {phase: DataLoader(Subset(DATA, range(12 * size)), size) for phase in (True, False)}
    for trains in itertools.cycle(loaders):
        model.train(trains)
        with contextlib.nullcontext() if trains else not_training():
            for x, _ in loaders[trains]:
                with torch.set_grad_enabled(trains):
                    loss = model(x).mean()
                if trains:
                    update(loss)
                    trained(size)


@style
def rare_evaluation():
    for step in FOREVER:
        if step % 50 == 0:
            with not_training():
                evaluate(drawn() for _ in range(20))
        for _ in range(2):
            model(drawn()).mean().backward()
        optimizer.step()
        trained(2 * size)


@style
def slow_logging():
    """No hook can see this work."""
    for step, (x, _) in enumerate(batches(), 1):
        update(model(x).mean())
        if step % 10 == 0:
            work(10)
        trained(size)


@style
def frequent_refresh():
    for step, (x, _) in enumerate(batches(), 1):
        update(model(x).mean())
        if step % 5 == 0:
            evaluate(u for u, _ in DataLoader(Subset(DATA, range(64)), 16))
        trained(size)


@style
def truncated_backpropagation():
    for x, _ in batches(TensorDataset(torch.randn(1024, 12, 6), Y[:1024])):
        for part in x.split(3, dim=1):
            update(model(part).mean())
        trained(size)


@style
def two_views():
    for _ in FOREVER:
        x = drawn()
        first, second = (model(x + torch.randn_like(x)) for _ in range(2))
        update((first * second).mean())
        trained(size)


@style
def joined_views():
    for x, _ in batches():
        update(model(torch.cat([x, x + 1])).mean())
        trained(size)


@style
def new_iterator_each_step():
    loader = DataLoader(DATA, size, shuffle=True)
    for _ in FOREVER:
        update(model(next(iter(loader))[0]).mean())
        trained(size)


@style
def prefetching_thread():
    ready = queue.Queue(50)
    threading.Thread(target=lambda: [ready.put(x) for x, _ in batches()], daemon=True).start()
    for _ in FOREVER:
        update(model(ready.get()).mean())
        trained(size)


@style
def slow_stream():
    class Slow(IterableDataset):
        def __iter__(self):
            for x in itertools.cycle(X):
                work(1 / 8)
                yield x

    for x in DataLoader(Slow(), size):
        update(model(x).mean())
        trained(size)


@style
def meta_learning():
    for _ in FOREVER:
        x = drawn()
        torch.autograd.grad(model(x).mean(), model.weight, create_graph=True)
        update(model(x).mean())
        trained(size)


@style
def several_tasks():
    heads = [Net(1, 1) for _ in range(3)]
    own, sources = sgd(model, *heads), [batches() for _ in heads]
    for _ in FOREVER:
        task = random.randrange(3)
        update(heads[task](model(next(sources[task])[0])).mean(), own)
        trained(size)


STYLES[args.style]()
