"""Writes the events that a watcher would record, on a clock that only the test moves."""

import itertools

from batchfit_probe.loops import events
from batchfit_probe.loops.counting import Counting
from batchfit_probe.loops.cutting import cut


class Trace:
    def __init__(self, listener=lambda event: None):
        self.events, self.time = [], 0.0
        self._listener, self._numbers = listener, itertools.count()

    def add(self, event):
        self.events.append(event)
        self._listener(event)

    def work(self, seconds):
        self.time += seconds

    def forward(self, place, size, seconds=1.0, learns=True, module=1):
        start = self.time
        self.work(seconds)
        self.add(events.Forward(start, self.time, module, hash(place), ((size, 7),), *[learns] * 2))

    def backward(self, place="backward"):
        self.add(events.Backward(self.time, hash(place)))

    def update(self):
        self.add(events.Updated(self.time))

    def train(self, size, seconds=1.0, place="train"):
        self.forward(place, size, seconds)
        self.backward(place)
        self.update()

    def save(self, seconds):
        start = self.time
        self.work(seconds)
        self.add(events.Saved(start, self.time, hash("save")))

    def epoch(self, loader, samples, size, asks_beyond=True):
        """Yields each batch's size."""
        starts = range(0, samples, size)
        epoch = events.Epoch(next(self._numbers), hash(loader), size, samples, len(starts))
        self.add(events.EpochOpened(self.time, epoch))
        for position, start in enumerate(starts, 1):
            self.add(events.Fetched(self.time, epoch, held := min(size, samples - start), position))
            yield held
        if asks_beyond:
            self.add(events.EpochClosed(self.time, epoch))

    def validate(self, seconds, batches=2, size=50):
        for held in self.epoch("validation", batches * size, size):
            self.forward("validate", held, seconds / batches, learns=False)

    def cut(self, expected, **keys):
        return cut(self.events, Counting(expected, **keys))


def read_ahead(batches):
    """As accelerate and Lightning do: the next batch is fetched before this one is used."""
    current = next(batches)
    for following in batches:
        yield current
        current = following
    yield current


def totals(steps):
    """Samples, seconds, and what was left out."""
    left_out = {}
    for step in steps:
        for reason, seconds in step.left_out.items():
            left_out[reason] = round(left_out.get(reason, 0) + seconds, 6)
    return sum(s.samples for s in steps), round(sum(s.seconds for s in steps), 6), left_out
