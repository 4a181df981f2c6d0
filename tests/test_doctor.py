"""`doctor` fails when a device misreports. The patients here are stand-ins."""

import pytest

from batchfit._tuning import doctor as _doctor


class StandInPatient:
    def __init__(self, answer):
        self.answer = answer
        self.device = {"takes_cap": True}

    def call(self, op, **args):
        return self.answer

    def close(self):
        pass


@pytest.mark.parametrize(
    ("check", "answer"),
    [
        (_doctor.check_peak, (5000, 5000)),
        (_doctor.check_peak, (None, None)),
        (_doctor.check_timing, [(0.0001, 0.01)] * 7),
        (_doctor.check_cap, (5000, 5000)),
        (lambda patient: _doctor.check_dtype(patient, "bf16"), ("float32", 2e-7)),
        (lambda patient: _doctor.check_dtype(patient, "tf32"), ("float32", 2e-7)),
    ],
)
def test_a_wrong_figure_fails_its_check(check, answer):
    assert check(StandInPatient(answer))[0] is False
