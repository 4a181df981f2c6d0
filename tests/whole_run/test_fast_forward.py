"""Fast-forwarding, on programs whose steps only advance a made-up clock. Each also runs whole."""

import ast
import builtins
import textwrap
from types import SimpleNamespace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from batchfit_probe.fast_forward import items, loop, run, state
from batchfit_probe.fast_forward.messages import FastForwardPlan
from batchfit_probe.fast_forward.rewriting import HOOKS
from batchfit_probe.loops import events, watcher
from batchfit_probe.loops.averaging import Copies
from batchfit_probe.loops.counting import Counting

SIZE, STEP_SECONDS, MIB = 8, 0.5, 2**20


class StandInWatcher:
    """Also the framework: programs call `step`, `evaluate` and `Loader`."""

    loop_modules, trains, is_inside, accumulates_unseen = (), True, False, False
    first_rates = ()

    def __init__(self):
        self.now, self.held, self.peak, self.updates, self.samples = 0.0, 0, 0, 0, 0
        self.covers, self.skipped, self.opened, self.log = set(), {}, 0, []
        self.record = lambda event: None
        self.device = SimpleNamespace(peak_bytes=lambda: self.peak, held_bytes=lambda: self.held)
        self.clock, self.peak_bytes = watcher.Clock(self.device), self.device.peak_bytes
        self.shapes = SimpleNamespace(settled_peak_bytes=self.peak_bytes)

    def see_whole_run(self, listener):
        self._rates = listener.rates

    def set_rate(self, rate):
        self._rates.note_update(self, rate)

    def skip_batches(self, epoch, count):
        self.skipped[epoch.number] = self.skipped.get(epoch.number, 0) + count

    weight_copies = Copies
    trainable_parameters = has_frozen_weights = lambda self: 0
    unused_parts = lambda self: []  # noqa: E731

    def work(self, seconds, mebibytes=0):
        self.now += seconds
        self.peak = max(self.peak, self.held + mebibytes * MIB)

    def keep(self, mebibytes):
        self.held += mebibytes * MIB

    def evaluate(self, mebibytes=1):
        self.work(0.1, mebibytes)
        self.record(events.Forward(self.now, self.now, 0, 1, ((SIZE, 4),), has_gradients=False))

    def backward(self):
        self.work(STEP_SECONDS, 1)
        self.samples += SIZE
        self.record(events.Forward(self.now, self.now, 0, 0, ((SIZE, 4),)))
        self.record(events.Backward(self.now, 0))

    def update(self):
        self.updates += 1
        self.record(events.Updated(self.now))

    def step(self):
        self.backward()
        self.update()

    def Loader(self, batches):
        owner, serial = self, self.opened + batches

        class Loader:
            def __len__(self):
                return batches

            def __iter__(self):
                owner.opened += 1
                epoch, given = events.Epoch(owner.opened, serial, SIZE, SIZE * batches, batches), 0
                owner.record(events.EpochOpened(owner.now, epoch))
                while (given := given + 1) + owner.skipped.get(epoch.number, 0) <= batches:
                    owner.record(events.Fetched(owner.now, epoch, SIZE, given))
                    yield given
                owner.record(events.EpochClosed(owner.now, epoch))

        return Loader()


def execute(source, skipping, **names):
    own, tree = StandInWatcher(), ast.parse(textwrap.dedent(source))
    clock = SimpleNamespace(monotonic=lambda: own.now, perf_counter=lambda: own.now)
    names |= {name: getattr(own, name) for name in dir(own) if not name.startswith("_")}
    with pytest.MonkeyPatch.context() as patch:
        for module in (items, loop, run, state, watcher):
            patch.setattr(module, "time", clock)
        patch.setattr(builtins, HOOKS, None, raising=False)
        patch.setattr("os.register_at_fork", lambda **_: None)
        patch.setattr(run, "_ENVIRONMENTS", ())
        if not skipping:
            exec(compile(tree, "train.py", "exec"), names)
            return own
        forward = run.FastForward(own, FastForwardPlan(SIZE, STEP_SECONDS, 30, 1))
        own.record = forward.record
        exec(compile(forward.rewrite(tree, "train.py"), "train.py", "exec"), names)
        return forward.summary(Counting(expected=SIZE), None)


def check(source, **names):
    real, found = execute(source, False, **names), execute(source, True, **names)
    assert found.updates == pytest.approx(real.updates, rel=0.02, abs=1)
    assert found.samples == pytest.approx(real.samples, rel=0.02, abs=SIZE)
    seconds = found.other_seconds + found.samples / SIZE * STEP_SECONDS
    assert seconds == pytest.approx(real.now, rel=0.1, abs=2)
    assert (found.peak_memory_bytes, found.unreached) == (real.peak, [])
    assert found.batches_run < 300
    return found


EPOCHS = """
    count = 0
    for epoch in range(epochs):
        for index, batch in enumerate(Loader(batches)):
            backward()
            if (index + 1) % accumulation == 0:
                update()
                count += 1
                if count % period == 0:
                    work(20, 50)
        for batch in Loader(40):
            evaluate(5)
"""
NESTED = """
    count = 0
    while count < total:
        for batch in Loader(batches):
            step()
            count += 1
            if count % period == 0:
                work(20, 50)
            if count >= total:
                break
"""
RESTARTED = """
    loader = Loader(batches)
    source = iter(loader)
    for count in range(1, total + 1):
        try:
            next(source)
        except StopIteration:
            next(source := iter(loader))
        step()
        if not count % period:
            work(20, 50)
"""
CYCLED = """
    def cycle(loader):
        while True:
            yield from loader

    progress = {"steps": 0}
    for batch in cycle(Loader(batches)):
        if progress["steps"] == total:
            break
        step()
        progress["steps"] = progress["steps"] + 1
        if progress["steps"] % period == period - 1:
            work(20, 50)
"""
ENDLESS_WITH_BREAK = """
    count = 0
    while True:
        if count % period == 0 and count > 0:
            work(20, 50)
        step()
        count += 1
        if total <= count:
            break
"""
_QUICK = settings(max_examples=25, derandomize=True, deadline=None, phases=[Phase.generate])
_periods, _batches = st.integers(40, 900), st.integers(5, 400)


@_QUICK
@given(st.integers(1, 30), _batches, st.sampled_from([1, 2, 4]), _periods)
def test_epochs_with_accumulation_and_rare_work(epochs, batches, accumulation, period):
    names = {"batches": batches * accumulation, "accumulation": accumulation, "period": period}
    assert check(EPOCHS, epochs=epochs, **names).bound == "epochs"


@pytest.mark.parametrize("source", [NESTED, RESTARTED, CYCLED, ENDLESS_WITH_BREAK], ids=range(4))
@_QUICK
@given(total=st.integers(100, 6000), batches=_batches, period=_periods)
def test_a_number_of_updates_however_it_is_counted(source, total, batches, period):
    found = check(source, total=total, batches=batches, period=period)
    assert any(abs(count.value - total) <= 1 for count in found.counts)


@pytest.mark.parametrize(
    "condition", ["epoch >= 37", "epoch == 37", "epoch in (37, 90)", "epoch % 38 == 37"]
)
def test_one_epoch_of_many_is_reached(condition):
    source = f"""
        for epoch in range(60):
            for batch in Loader(50):
                step()
            if {condition}:
                work(0, 70)
    """
    assert check(source).peak_memory_bytes == 70 * MIB


def test_a_count_of_epochs_without_progress_does_not_jump():
    source = """
        waited = 0
        for epoch in range(80):
            for batch in Loader(50):
                step()
            if epoch:
                waited += 1
            if waited >= 40:
                break
    """
    found = execute(source, True)
    assert (found.updates, "all_epochs" in found.covers) == (80 * 50, True)


def test_an_early_stop_is_not_taken_for_the_runs_length():
    source = """
        for epoch in range(80):
            for batch in Loader(50):
                step()
            log.append(0)
            if log[2:]:
                break
    """
    found = execute(source, True)
    assert (found.updates, "all_epochs" in found.covers) == (80 * 50, False)


def test_a_run_without_an_end_has_no_length_but_its_rare_work_is_seen():
    source = """
        count = 0
        while True:
            step()
            if (count := count + 1) % 5000 == 0:
                work(1, 40)
    """
    found = execute(source, True)
    assert (found.samples, found.peak_memory_bytes, found.unreached) == (None, 40 * MIB, [])


@pytest.mark.parametrize("total", [2000, 100_000])
def test_a_rate_that_the_program_computes_is_read_at_eighths_of_the_run(total):
    source = """
        count = 0
        while count < total:
            set_rate(1 - count / total)
            step()
            count += 1
    """
    (curve,) = execute(source, True, total=total).rate_curves
    assert {round(8 * share) for share, _ in curve} >= {*range(8)}
    assert all(rate == pytest.approx(1 - share, abs=0.02) for share, rate in curve)


def test_a_run_that_is_skipped_past_the_end_of_an_episode_has_no_length():
    source = """
        count = 0
        while count < 4000:
            is_over = False
            while not is_over:
                step()
                count += 1
                log.append(count < 1_000_000)
                is_over = str(len(log)).endswith("00")
    """
    assert execute(source, True).samples is None


def test_a_count_that_cannot_be_moved_is_a_sign():
    source = """
        for batch in Loader(5000):
            step()
            log.append(0)
            if len(log) % 1000 == 0:
                work(1, 40)
    """
    (sign,) = execute(source, True).unreached
    assert sign == "a count at train.py:5 could not be moved on to 1000"


def test_gathered_outputs_are_carried_to_their_real_length():
    source = """
        for batch in Loader(20):
            step()
        for batch in Loader(500):
            evaluate(0)
            keep(2)
    """
    found = execute(source, True)
    assert found.peak_memory_bytes + found.gathered_bytes == pytest.approx(1000 * MIB, rel=0.01)


def test_memory_that_rises_in_training_is_a_sign():
    found = execute("for batch in Loader(900):\n step()\n keep(1)", True)
    assert found.unreached == ["memory was still rising in the loop at train.py:1"]


def test_loops_without_a_model_are_left_whole():
    source = """
        total = 0
        for index, letter in enumerate("abc" * 1000):
            total += index % 7 == 0
        else:
            log.append(total)
        assert log == [429]
        step()
    """
    assert execute(source, True).updates == 1


def test_a_comprehension_is_skipped_and_an_exception_in_one_leaves_the_other_loops_alone():
    check("""
        count = 0
        while count < 5000:
            try:
                kept = [1 / int(n) for n in (1, 0)]
            except ZeroDivisionError as error:
                kept = error
            step()
            count += 1
        [step() for batch in Loader(4000)]
    """)
