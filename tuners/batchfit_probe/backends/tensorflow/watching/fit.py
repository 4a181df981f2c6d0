"""Records the events of Keras's `fit`, `predict` and `evaluate`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import tensorflow as tf

from batchfit_probe.backends import keras_parts
from batchfit_probe.backends.tensorflow.watching.graphs import FEW_TRACES
from batchfit_probe.backends.tensorflow.watching.short_batches import (
    require_size,
    rows_of,
    short_sizes,
    whole_batches,
)
from batchfit_probe.backends.tensorflow.watching.steps import StepHooks
from batchfit_probe.hooks import wrap
from batchfit_probe.loops import events
from batchfit_probe.loops.watcher import Watcher, place

_STEPS = {"fit": "train_step", "predict": "predict_step", "evaluate": "test_step"}


class KerasLoops:
    """A step runs as a graph, where sizes are unknown beforehand, so the graph counts them."""

    def __init__(self, watcher: Watcher, steps: StepHooks, numbers: Iterator[int]) -> None:
        # The model whose loop was last watched, and its latest loss.
        self.model: Any = None
        self.loss = 0.0
        self._watcher, self._steps, self._numbers = watcher, steps, numbers
        self._clock = watcher.clock
        self._is_running = self._wants_callback = False
        self._counted: set[tuple[int, str]] = set()
        self._counter: Any = None
        self._seen, self._trained = (0, 0), 0
        self._shapes: list[list[int]] = []
        # For a whole run: the latest step with the specs of its batch, and the largest batch.
        self._traced_step: tuple[Any, Any] | None = None
        self._largest = 0
        # A `train_step` may update by hand, so an update that is not wanted is undone from these.
        self._start: list[tuple[Any, Any]] = []
        # The samples of this epoch so far, and the sum of their losses.
        self._so_far = (0, 0.0)
        self._epoch: events.Epoch | None = None
        self._batches, self._began = 0, 0.0
        self._samples: int | None = None
        # Graphs traced before this step, steps that traced one, and the latest other step's time.
        self._traced = self._tracing_steps = 0
        self._step_seconds = math.inf

    def install(self, keras: ModuleType) -> None:
        for name in _STEPS:
            wrap(keras.Model, name, self._loop)
        kind = type("Watching", (_Callback, keras.callbacks.Callback), {})
        wrap(keras.callbacks.CallbackList, "__init__", partial(self._add_callback, kind))
        for name in ("on_test_batch_end", "on_predict_batch_end"):
            wrap(keras.callbacks.CallbackList, name, self._after_side_batch)

    def skip(self, epoch: events.Epoch, count: int) -> None:
        self._batches += count if epoch == self._epoch else 0

    @property
    def trains(self) -> bool:
        return bool(self._watcher.trains)

    def _record(self, event: events.Event) -> None:
        self._watcher.listener.record(event)

    def _after_side_batch(self, original: Any, *args: Any, **keys: Any) -> None:
        original(*args, **keys)
        if self.trains:
            self._watcher.shapes.after_call((id(args[0].model), False, ()))
            if self._watcher.whole_run:
                self._watcher.whole_run.side_batch()

    def _loop(self, original: Any, model: Any, *args: Any, **keys: Any) -> Any:
        before, self._steps.is_in_keras_loop = self._steps.is_in_keras_loop, True
        try:
            return self._run(original, model, args, keys)
        except Exception as error:
            self._watcher.listener.raised(error)
            raise
        finally:
            self._steps.is_in_keras_loop = before

    def _run(self, original: Any, model: Any, args: Any, keys: Any) -> Any:
        name, watcher = original.__name__, self._watcher
        if self._is_running:
            return self._beside_the_steps(original, model, args, keys)
        watcher._before_model()
        if name == "fit" and watcher.trains is not False:
            watcher.trains = True
            # However many optimizers a step uses, it is recorded as one update.
            self._record(events.OptimizerMade(self._clock.now()))
        if (name == "fit") != self.trains:
            return self._beside_the_steps(original, model, args, keys)
        self._watch(model, _STEPS[name], data := args[0] if args else keys.get("x"), keys)
        self._is_running = self._wants_callback = True
        try:
            result = original(model, *args, **keys)
            self._try_short_batch(data, keys)
            return result
        finally:
            self._is_running = False
            self.end_epoch()

    def _try_short_batch(self, data: object, keys: dict[str, Any]) -> None:
        whole_run, traced, self._traced_step = self._watcher.whole_run, self._traced_step, None
        if not (traced and whole_run and whole_run.tries_short_batches):
            return
        with self._clock.stopped():
            for short in short_sizes(data, keys, self._largest)[:1]:
                require_size(*traced, self._largest, short)

    def _beside_the_steps(self, original: Any, model: Any, args: Any, keys: Any) -> Any:
        """`evaluate` is recorded as one batch of another loader, which makes it validation."""
        start, record = self._clock.before(where := place()), self._record
        result = original(model, *args, **keys)
        if original.__name__ == "evaluate":
            whole_run, data = self._watcher.whole_run, args[0] if args else keys.get("x")
            if whole_run and (samples := whole_batches(data, keys)):
                whole_run.evaluates(samples)
            other = events.Epoch(number := next(self._numbers), number)
            record(events.Fetched(start, other, 1, 1))
        if self.trains:
            record(events.Forward(start, self._clock.now(), 0, where, (), has_gradients=False))
        if original.__name__ == "evaluate":
            record(events.EpochClosed(self._clock.now(), other))
        return result

    def _watch(self, model: Any, step: str, data: object, keys: dict[str, Any]) -> None:
        self.model = model
        rows = rows_of(data)
        self._samples = int(rows * (1 - keys.get("validation_split", 0))) if rows else None
        if self._counter is None:
            self._counter = tf.Variable([0, 0], dtype=tf.int64, trainable=False)
        if (id(model), step) not in self._counted:
            self._counted.add((id(model), step))
            original = getattr(model, step)

            def counted(batch: Any) -> Any:
                inputs = [part for part in tf.nest.flatten(batch) if tf.is_tensor(part)]
                self._shapes = [[length or 0 for length in inputs[0].shape]]
                size = tf.shape(inputs[0], out_type=tf.int64)[0]
                self._counter.assign_add(tf.stack([size, 1]))
                if self._watcher.whole_run:
                    self._traced_step = original, tf.nest.map_structure(_spec_of, batch)
                return original(batch)

            object.__setattr__(model, step, counted)

    def _add_callback(self, kind: Any, original: Any, own: Any, *args: Any, **keys: Any) -> None:
        if self._is_running and self._wants_callback:
            self._wants_callback = False
            given = args[0] if args else keys.pop("callbacks", None)
            args = ([kind(self), *tf.nest.flatten(given or [])], *args[1:])
        original(own, *args, **keys)

    def after_batches(self, logs: Any) -> None:
        samples, batches = map(int, self._counter.numpy())
        new_samples, new_batches = samples - self._seen[0], batches - self._seen[1]
        self._seen = samples, batches
        with contextlib.suppress(KeyError, TypeError):
            self.loss = logs["loss"]
        if not new_batches:
            return
        losses = self._watcher.losses
        accumulation = keras_parts.accumulation(getattr(self.model, "optimizer", None))
        if losses and logs and "loss" in logs:
            losses.add(self._latest_loss(float(self.loss), new_samples) / accumulation)
        if losses and losses.is_frozen:
            for variable, value in self._start:
                variable.assign(value)
        if self._epoch is None:
            self.begin_epoch(None)
        assert self._epoch is not None
        self._leave_out_tracing()
        epoch, record, ended = self._epoch, self._record, self._clock.after_step()
        size = math.ceil(new_samples / new_batches)
        self._largest = max(self._largest, size)
        shapes = tuple((size, *shape[1:]) for shape in self._shapes)
        # One execution may hold several batches, which it runs without a return to Python.
        for done in range(0, new_samples, size):
            self._batches += 1
            record(events.Fetched(self._began, epoch, min(size, new_samples - done), self._batches))
            if self.trains:
                record(events.Forward(self._began, ended, id(self.model), 0, shapes))
                record(events.Backward(ended, 0))
        before, self._trained = self._trained, self._trained + new_batches * self.trains
        if not self.trains:
            record(events.Forward(self._began, ended, id(self.model), 0, shapes, False))
        elif updates := self._trained // accumulation - before // accumulation:
            for _ in range(updates):
                keras_parts.note_update(self._watcher, getattr(self.model, "optimizer", None))
            record(events.Updated(ended))
        # The end of an epoch is announced only after its validation.
        if self._batches == epoch.batches:
            self.end_epoch()

    def before_batches(self) -> None:
        losses = self._watcher.losses
        if losses and losses.is_frozen and not self._start:
            assert self._steps.start is not None
            self._steps.start.round_weights()
            self._start = [(variable, variable.numpy()) for variable in self.model.weights]
        self._began, self._traced = self._clock.now(), self._steps.graphs.traced

    def _leave_out_tracing(self) -> None:
        """A short last batch gets a graph of its own, once in a whole run. That step is taken to
        last no longer than the one before it."""
        graphs, seconds = self._steps.graphs, self._clock.now() - self._began
        if graphs.traced == self._traced:
            self._step_seconds = seconds
            return
        self._tracing_steps += 1
        if not graphs.counts_tracing and self._tracing_steps <= FEW_TRACES:
            self._clock.leave_out(max(0.0, seconds - self._step_seconds))

    def begin_epoch(self, batches: int | None) -> None:
        self._so_far, self._batches = (0, 0.0), 0
        self._epoch = events.Epoch(next(self._numbers), 0, None, self._samples, batches)
        self._record(events.EpochOpened(self._clock.before(), self._epoch))

    def end_epoch(self) -> None:
        epoch, self._epoch = self._epoch, None
        if epoch:
            self._record(events.EpochClosed(self._clock.before(), epoch))

    def _latest_loss(self, mean: float, new_samples: int) -> float:
        """Keras logs the mean over the epoch so far."""
        samples, total = self._so_far
        self._so_far = samples + new_samples, mean * (samples + new_samples)
        return (self._so_far[1] - total) / new_samples


def _spec_of(value: Any) -> Any:
    return None if value is None else tf.type_spec_from_value(value)


class _Callback:
    """Comes before the script's own, whose work between epochs is left out. It is mixed
    into the `Callback` of the Keras that the script uses."""

    params: dict[str, Any]

    def __init__(self, loops: KerasLoops) -> None:
        super().__init__()
        self._loops = loops

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._loops.before_batches()

    on_predict_batch_begin = on_test_batch_begin = on_train_batch_begin

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._loops.after_batches(logs)

    def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
        self._loops.after_batches(None)

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self._loops.trains:
            self._loops.after_batches(None)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._loops.begin_epoch(self.params.get("steps"))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._loops.end_epoch()
