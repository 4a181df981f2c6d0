"""A factory that cannot be used ends its job with the right next step."""

import pytest

import batchfit
from support import watched


@pytest.mark.parametrize(
    ("code", "step"),
    [
        ("def build(**c):\n    return (1", "Correct line 2 of "),
        ("import sys\ndef build(**c): sys.exit(3)", "The code ended the process itself"),
        (
            "import argparse\nargparse.ArgumentParser().error('x')",
            "The code ended the process itself",
        ),
        ("import os\ndef build(**c): os._exit(3)", "The code ended the process itself"),
    ],
)
def test_the_last_paragraph_fits_the_error(tmp_path, code, step):
    spec, _ = watched(tmp_path, {}, 1)
    (tmp_path / spec["root"] / "model.py").write_text(code)
    assert batchfit.tune(spec).error.message.rpartition("\n\n")[2].startswith(step)
