"""From events to steps, without a process."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchfit_probe.loops.counting import FEW_UPDATES
from batchfit_probe.loops.period import period_of
from loop_traces import Trace, read_ahead, totals

_SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@_SEEDED
@given(
    size=st.integers(8, 40),
    batches=st.integers(9, 14),
    short=st.integers(0, 7),
    accumulation=st.integers(1, 3),
    passes=st.integers(1, 3),
    teacher=st.booleans(),
    prefetches=st.booleans(),
    asks_beyond=st.booleans(),
    validation=st.sampled_from([0, 6]),
    saving=st.sampled_from([0, 3]),
)
def test_any_loop_over_a_loader_has_its_samples_and_its_seconds(
    size, batches, short, accumulation, passes, teacher, prefetches, asks_beyond, validation, saving
):
    trace, samples, epochs = Trace(), batches * size - short, 3
    for epoch in range(epochs):
        source = trace.epoch("data", samples, size, asks_beyond or prefetches)
        for count, held in enumerate(read_ahead(source) if prefetches else source, 1):
            if teacher and (epoch, count) != (0, 1):
                trace.forward("teacher", held, 0.5, learns=False, module=2)
            for place in range(passes):
                trace.forward(place, held)
                trace.backward(place)
            if count % accumulation == 0 or count == batches:
                trace.update()
        if validation:
            trace.validate(validation)
        if saving:
            trace.save(saving)
    found = trace.cut(size)
    seconds = epochs * batches * passes + teacher * 0.5 * (epochs * batches - 1)
    left_out = {"validation": 2 * validation, "saving": 2 * saving}
    assert totals(found.steps) == (
        epochs * samples,
        seconds,
        {reason: part for reason, part in left_out.items() if part},
    )
    assert max(step.batches_per_update for step in found.steps) == accumulation
    assert found.epoch_samples == samples


@_SEEDED
@given(every=st.integers(1, 3 * FEW_UPDATES), calls=st.integers(1, 4), saves=st.booleans())
def test_work_is_left_out_only_if_it_is_rare_and_no_time_is_lost(every, calls, saves):
    trace = Trace()
    for step in range(1, 3 * every + 2):
        trace.train(16)
        for _ in range(calls * (step % every == 0 and step <= 3 * every)):
            trace.save(2) if saves else trace.forward("other", 16, 2, learns=False)
    samples, seconds, left_out = totals(trace.cut(16).steps)
    rare = {"saving" if saves else "validation": 6 * calls} if every > FEW_UPDATES else {}
    assert (samples, left_out) == (16 * (3 * every + 1), rare)
    assert seconds + sum(left_out.values()) == trace.time


def test_work_that_was_seen_to_recur_counts_the_first_time_in_a_later_start():
    def run(steps):
        trace = Trace()
        for step in range(1, steps + 1):
            if step % 10 == 0:
                trace.forward("refresh", 16, 5, learns=False)
            trace.train(16)
        return trace

    recurring = run(25).cut(16).counting.recurring
    assert totals(run(12).cut(16).steps) == (192, 12, {"validation": 5})
    assert totals(run(12).cut(16, recurring=recurring).steps) == (192, 17, {})


@pytest.mark.parametrize(
    ("batches", "is_short", "is_left_out"),
    [(4, None, False), (20, None, True), (4, False, True), (20, True, False)],
)
def test_work_between_short_epochs_is_training(batches, is_short, is_left_out):
    trace = Trace()
    for _ in range(2):
        trace.work(9)
        for held in trace.epoch("data", batches * 16, 16):
            trace.train(held)
    expected = (2 * batches, {"between_epochs": 9}) if is_left_out else (2 * batches + 9, {})
    assert totals(trace.cut(16, has_short_epochs=is_short).steps)[1:] == expected


def test_start_up_and_acting_are_no_batch():
    trace = Trace()
    trace.validate(30)
    for step in range(60):
        trace.forward("act", 1, 0.25)
        if step >= 40 and step % 4 == 0:
            trace.train(128)
    assert totals(trace.cut(128).steps) == (5 * 128, 5 + 4, {})


@pytest.mark.parametrize("critic_steps", [1, 5])
@pytest.mark.parametrize("has_loader", [True, False])
def test_a_generators_update_has_no_samples(critic_steps, has_loader):
    trace = Trace()
    source = trace.epoch("data", 9999, 16) if has_loader else itertools.repeat(16)
    for _ in range(6):
        for held in itertools.islice(source, critic_steps):
            trace.train(held, place="critic")
        trace.train(16, place="generator")
    assert totals(trace.cut(16).steps)[:2] == (96 * critic_steps, 6 * critic_steps + 5)


def test_several_updates_on_one_batch_are_one_step_from_the_start():
    trace = Trace()
    for held in trace.epoch("data", 32, 16):
        for _ in range(5):
            trace.train(held)
            assert trace.cut(16).counting.position == 0
    assert [step.seconds for step in trace.cut(16).steps] == [1, 5]


@pytest.mark.parametrize(("restarts_both", "epoch"), [(False, 160), (True, 48)])
def test_with_two_loaders_the_epoch_is_known_once_one_starts_over(restarts_both, epoch):
    trace = Trace()
    labelled, unlabelled = trace.epoch("few", 48, 16), trace.epoch("many", 1120, 112)
    for step in range(5):
        if step == 3:
            assert trace.cut(16).epoch_samples is None
            assert next(labelled, None) is None
            labelled = trace.epoch("few", 48, 16)
            unlabelled = trace.epoch("many", 1120, 112) if restarts_both else unlabelled
        trace.train(next(unlabelled) + next(labelled))
    found = trace.cut(16)
    assert (totals(found.steps)[0], found.epoch_samples) == (80, epoch)


def test_a_loader_that_was_only_looked_at_is_given_up():
    trace = Trace()
    next(looked_at := trace.epoch("data", 9999, 4))
    for _ in range(70):
        trace.train(16)
    assert totals(trace.cut(16).steps)[0] == 70 * 16
    looked_at.close()


def test_in_inference_the_first_model_with_the_whole_batch_marks_the_steps():
    trace = Trace()
    trace.forward("prompt", 1, learns=False, module=3)
    for _ in range(4):
        trace.forward("encode", 16, learns=False, module=1)
        trace.forward("decode", 16, learns=False, module=2)
    assert totals(trace.cut(16, trains=False).steps) == (64, 7, {})


@_SEEDED
@given(
    period=st.integers(2, FEW_UPDATES),
    phase=st.integers(0, FEW_UPDATES),
    noise=st.lists(st.floats(0.9, 1.1), min_size=96, max_size=96),
)
def test_a_period_is_found_in_noise_and_none_without(period, phase, noise):
    assert period_of(noise) == 1
    slowed = [value + 5 * ((step + phase) % period == 0) for step, value in enumerate(noise)]
    assert period_of(slowed) == period
