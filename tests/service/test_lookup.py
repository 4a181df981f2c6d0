from types import SimpleNamespace

import pytest

from batchfit import Spec
from batchfit_service._lookup import _suits_budget

GIB = 2**30


@pytest.mark.parametrize(
    ("peak", "asked", "free", "suits"),
    [
        (3.5, None, 4, True),
        (3.5, None, 3.6, False),
        (3.5, "20GiB", 4, True),
        (3.5, "20GiB", 20, False),
        (1, "20GiB", 20, True),
    ],
)
def test_an_answer_measured_in_4_gib_is_served_while_its_budget_still_holds(
    peak, asked, free, suits
):
    answer = SimpleNamespace(peak_memory_bytes=peak * GIB, memory_budget_bytes=4 * GIB)
    spec = Spec.load({"model": "torchvision:resnet18", "limits": {"memory": asked}})
    assert _suits_budget(answer, spec, free * GIB) is suits
