"""Tells what a `tf.function` does each time it runs, though its Python runs only once.

While a function is traced, the hooks leave notes on its graph, and each call then replays them.
The graph itself changes only where the trace cannot know the answer: a length that is unknown, how
often a branch ran, and the loss in a test of training. There it writes to a small variable.
"""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import tensorflow as tf
from tensorflow.python.framework import func_graph
from tensorflow.python.ops import control_flow_util, resource_variable_ops
from tensorflow.python.types.core import ConcreteFunction

from batchfit_probe.backends.tensorflow.watching.hooking import hook, place
from batchfit_probe.loops.events import Shape
from batchfit_probe.loops.watcher import Watcher

_NOTES = "_batchfit_notes"
# A step that is traced more often than this is traced throughout the run, which is its speed.
FEW_TRACES = 3


class Call(NamedTuple):
    """A model ran."""

    module: int
    place: int
    shapes: tuple[Shape, ...]
    has_gradients: bool


class Gradient(NamedTuple):
    """A tape gave the gradient of some weights."""

    place: int
    loss: float | None


class Applied(NamedTuple):
    """An optimizer was given gradients."""

    optimizer: Any
    is_skipped: bool = False


Action = Call | Gradient | Applied


class _Note(NamedTuple):
    """`reading` is the variable that holds a call's lengths, or a gradient's loss."""

    action: Action
    reading: Any = None


class _Inner(NamedTuple):
    """A function that a graph calls, one of its branches, or the body of one of its loops."""

    notes: _Notes
    place: int
    is_under_tape: bool


@dataclass
class _Notes:
    """Those of one graph."""

    items: list[_Note | _Inner] = field(default_factory=list)
    tapes: int = 0
    trains: bool = False
    updates: bool = False
    # For a branch or a loop's body that trains: how often it ran, and how often that was replayed.
    runs: Any = None
    replayed: int = 0
    # What its tracing took, until it first runs.
    tracing_seconds: float | None = None


class Graphs:
    """`replay` gets a call's actions, and the time at which it began."""

    def __init__(
        self,
        watcher: Watcher,
        is_watching: Callable[[], bool],
        replay: Callable[[list[Action], float], None],
        refuse_loop: Callable[[], NoReturn],
    ) -> None:
        # The variables that were added to graphs.
        self.variables: list[Any] = []
        # Set where a late trace is to count, as in the time of a whole run.
        self.counts_tracing = False
        # How many graphs of any kind were traced so far.
        self.traced = 0
        self._watcher, self._is_watching = watcher, is_watching
        self._replay, self._refuse_loop = replay, refuse_loop
        self._eager = _Notes()
        self._traces: Counter[str] = Counter()
        # By its function's name, what the latest step took.
        self._step_seconds: dict[str, float] = {}

    def install(self) -> None:
        kinds = [ConcreteFunction]
        while not hasattr(kinds[0], "_call_flat"):
            kinds = [*kinds[1:], *kinds[0].__subclasses__()]
        hook(kinds[0], "_call_flat", self._run)
        hook(func_graph, "func_graph_from_py_func", self._trace)
        hook(tf.GradientTape, "_push_tape", self._begin_tape)
        hook(tf.GradientTape, "_pop_tape", self._end_tape)

    @property
    def is_under_tape(self) -> bool:
        return self._notes().tapes > 0

    def place(self) -> int:
        return place(self._trace.__code__)

    def note_call(self, call: Call, inputs: list[Any]) -> None:
        is_known = all(map(all, call.shapes))
        if is_known or not all(isinstance(part, tf.Tensor) for part in inputs):
            self._add(_Note(call))
            return
        with self._beside_the_model():
            lengths = tf.concat([tf.shape(part, tf.int64) for part in inputs], 0)
            reading = self._variable([0] * sum(map(len, call.shapes)), tf.int64)
            reading.assign(lengths, read_value=False)
        self._add(_Note(call, reading))

    def note_gradient(self, where: int, loss: Any) -> None:
        """`loss` is None where nobody asks for it."""
        reading = None
        if loss is not None:
            reading = self._variable(0.0, tf.float32)
            reading.assign_add(loss, read_value=False)
        self._add(_Note(Gradient(where, None), reading), trains=True)

    def note_update(self, optimizer: Any) -> None:
        self._add(_Note(Applied(optimizer)), trains=True, updates=True)

    def is_in_loop(self) -> bool:
        graph = tf.compat.v1.get_default_graph()
        while getattr(graph, "is_control_flow_graph", False):
            if _is_loop(graph):
                return True
            graph = graph.outer_graph
        return False

    def _notes(self, graph: Any = None) -> _Notes:
        if graph is None and tf.executing_eagerly():
            return self._eager
        graph = graph or tf.compat.v1.get_default_graph()
        if (notes := getattr(graph, _NOTES, None)) is None:
            setattr(graph, _NOTES, notes := _Notes())
        return notes

    def _add(self, item: _Note | _Inner, trains: bool = False, updates: bool = False) -> None:
        graph = tf.compat.v1.get_default_graph()
        notes = self._notes(graph)
        if updates and self.is_in_loop():
            self._refuse_loop()
        if trains and notes.runs is None and getattr(graph, "is_control_flow_graph", False):
            self._watcher.accumulates_unseen |= updates
            with self._beside_the_model():
                notes.runs = self._variable(0, tf.int64)
                notes.runs.assign_add(1, read_value=False)
        added: _Note | _Inner | None = item
        while True:
            is_new = not notes.items
            notes.items += [added] if added else []
            notes.trains, notes.updates = notes.trains or trains, notes.updates or updates
            if not getattr(graph, "is_control_flow_graph", False):
                return
            inner, notes = notes, self._notes(graph := graph.outer_graph)
            added = _Inner(inner, 0, notes.tapes > 0) if is_new else None

    def _variable(self, value: object, dtype: Any) -> Any:
        is_on_host = dtype.is_integer and not _is_compiled()
        with tf.init_scope(), tf.device("CPU:0") if is_on_host else contextlib.nullcontext():
            # `tf.Variable` would count as one that the program's function creates.
            made = resource_variable_ops.ResourceVariable(value, trainable=False, dtype=dtype)
        self.variables.append(made)
        return made

    @staticmethod
    def _beside_the_model() -> Any:
        """On the host, so that reading a count does not wait for a GPU. XLA has one device."""
        return contextlib.nullcontext() if _is_compiled() else tf.device("CPU:0")

    def _begin_tape(self, original: Any, tape: Any) -> None:
        original(tape)
        self._notes().tapes += 1

    def _end_tape(self, original: Any, tape: Any) -> None:
        original(tape)
        self._notes().tapes -= 1

    def _trace(self, original: Any, *args: Any, **keys: Any) -> Any:
        """The loops that run meanwhile only build the graph, so none may be skipped."""
        was_inside, self._watcher.is_inside = self._watcher.is_inside, True
        start = time.perf_counter()
        try:
            graph = original(*args, **keys)
        finally:
            self._watcher.is_inside = was_inside
        self.traced += 1
        self._notes(graph).tracing_seconds = time.perf_counter() - start
        return graph

    def _run(self, original: Any, function: Any, *args: Any, **keys: Any) -> Any:
        notes: _Notes | None = getattr(function.graph, _NOTES, None)
        if not (notes and notes.items and self._is_watching()):
            return original(function, *args, **keys)
        if not tf.executing_eagerly():
            inner = _Inner(notes, self.place(), self.is_under_tape)
            self._add(inner, notes.trains, notes.updates)
            return original(function, *args, **keys)
        clock, where, is_under_tape = self._watcher.clock, self.place(), self.is_under_tape
        start = clock.now() if notes.trains or is_under_tape else clock.before(where)
        try:
            result = original(function, *args, **keys)
        except Exception as error:
            self._watcher.listener.raised(error)
            raise
        if notes.trains:
            start -= self._leave_out_tracing(function.graph.name, notes, clock.now() - start)
        self._replay(list(_actions(_Inner(notes, where, is_under_tape))), start)
        return result

    def _leave_out_tracing(self, name: str, notes: _Notes, seconds: float) -> float:
        """A short last batch gets a graph of its own, once in a whole run. That step is taken to
        last no longer than the one before it. Returns what was left out before the call."""
        tracing, notes.tracing_seconds = notes.tracing_seconds, None
        if tracing is None:
            self._step_seconds[name] = seconds
            return 0.0
        self._traces[name] += 1
        if self.counts_tracing or not 1 < self._traces[name] <= FEW_TRACES:
            return 0.0
        usual = min(seconds, self._step_seconds.get(name, seconds))
        self._watcher.clock.leave_out(tracing + seconds - usual)
        return tracing


def _actions(inner: _Inner) -> Iterator[Action]:
    notes, times = inner.notes, 1
    if notes.runs is not None:
        runs = int(notes.runs.numpy())
        times, notes.replayed = runs - notes.replayed, runs
    for item in notes.items * times:
        if isinstance(item, _Inner):
            is_under_tape = item.is_under_tape or inner.is_under_tape
            yield from _actions(_Inner(item.notes, hash((inner.place, item.place)), is_under_tape))
        elif isinstance(action := item.action, Call):
            yield Call(
                action.module,
                hash((inner.place, action.place)),
                action.shapes if item.reading is None else _read_shapes(action, item.reading),
                action.has_gradients or inner.is_under_tape,
            )
        elif isinstance(action, Gradient) and item.reading is not None:
            yield action._replace(loss=float(item.reading.numpy()))
            item.reading.assign(0.0)
        else:
            yield action


def _read_shapes(call: Call, reading: Any) -> tuple[Shape, ...]:
    lengths = iter(reading.numpy().tolist())
    return tuple(tuple(next(lengths) for _ in shape) for shape in call.shapes)


def _is_loop(graph: Any) -> bool:
    return type(graph).__name__.startswith("While")


def _is_compiled() -> bool:
    graph = tf.compat.v1.get_default_graph()
    return bool(control_flow_util.GraphOrParentsInXlaContext(graph))
