"""MindSpore's GPU and Ascend targets against stand-ins, since CI has neither. Replacing a name that
the installed MindSpore lacks is an error."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
def test_cards_are_listed_measured_and_capped_through_runtime_and_through_hal():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("stand_in_mindspore.py")],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
