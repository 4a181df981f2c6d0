"""What a kind of job does differently stays in that kind's modules.

`kind_branches.py` says how a branch is counted, and lists them when it is run.
"""

import pytest

from kind_branches import branches, branches_in
from support import REPOSITORY


def test_fewer_than_40_branches_on_a_kind_of_job_lie_outside_its_modules():
    found = ["{} {}:{}: {}".format(*branch) for branch in branches(REPOSITORY)]
    assert len(found) < 40, "\n".join(["move some behind a seam:", *found])


@pytest.mark.parametrize(
    ("code", "kinds"),
    [
        ('if scheme == "script": pass', ["script"]),
        ("x = a if is_script else b", ["script"]),
        ("x = [t for t in trials if t.options and t.spent_seconds]", ["generation", "options"]),
        ('text = " with" * bool(point.options)', ["options"]),
        ("wanted = not objective.races", ["learning"]),
        ('match mode:\n case "generate": pass', ["generation"]),
        ("x = isinstance(workload, TrainerWorkload)", ["trainer"]),
        ("x = options or {}", []),
        ("x = trial.options == point.options", []),
        ("if best.learning_rate or description: pass", []),
    ],
)
def test_what_counts_as_a_branch(code, kinds):
    assert sorted(branch.kind for branch in branches_in("tuners/shared.py", code)) == kinds


def test_a_kinds_own_module_may_branch_on_it_but_not_on_another():
    found = branches_in("tuners/generation.py", "if generates and is_script: pass")
    assert [branch.kind for branch in found] == ["script"]
