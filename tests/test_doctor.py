"""`doctor` passes a sound device, and fails one that misreports. The probes here are stand-ins."""

from types import SimpleNamespace

import pytest

from batchfit._tuning import doctor


class StandInProbe:
    def __init__(self, answer):
        self.answer = answer
        self.opened = SimpleNamespace(device=SimpleNamespace(takes_cap=True))

    def call(self, op, **args):
        return self.answer

    def close(self, *_):
        pass

    start = set_cap = close


@pytest.mark.parametrize(
    ("check", "answer"),
    [
        (doctor.check_peak, (5000, 5000)),
        (doctor.check_peak, (None, None)),
        (doctor.check_timing, [(0.0001, 0.01)] * 7),
        (doctor.check_cap, (5000, 5000)),
        (lambda probe: doctor.check_dtype(probe, "bf16"), ("float32", 2e-7)),
        (lambda probe: doctor.check_dtype(probe, "tf32"), ("float32", 2e-7)),
    ],
)
def test_a_wrong_figure_fails_its_check(check, answer):
    assert check(StandInProbe(answer))[0] is False


@pytest.mark.parametrize(
    ("check", "answer"),
    [
        (doctor.check_peak, (5000, 5000 + 2**28)),
        (doctor.check_timing, [(0.0102, 0.01)] * 6 + [(0.03, 0.01)]),
        (lambda probe: doctor.check_dtype(probe, "bf16"), ("bfloat16", 4e-3)),
    ],
)
def test_a_right_figure_passes(check, answer):
    assert check(StandInProbe(answer))[0] is True
