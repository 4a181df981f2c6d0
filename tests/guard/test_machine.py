"""Commands that stop the machine. The only one that is ever started is a stand-in."""

import subprocess
import sys

import pytest

from batchfit_probe.guard.machine import ends_machine


@pytest.mark.parametrize(
    ("command", "is_stopped"),
    [
        ("sudo shutdown -h now", True),
        ("sleep 60 && /sbin/poweroff", True),
        (["sudo", "-n", "systemctl", "reboot"], True),
        (["bash", "-lc", "scancel $SLURM_JOB_ID"], True),
        ("aws --region x ec2 terminate-instances --instance-ids i", True),
        ("echo shutdown", False),
        (["python", "shutdown.py", "--reboot"], False),
        ("./halt_early.sh; ls runs/reboot/", False),
        ("aws ec2 describe-instances", False),
    ],
)
def test_a_command_is_told_by_its_place_in_the_line(command, is_stopped):
    assert ends_machine(command) == is_stopped


def test_it_is_not_run_and_seems_to_succeed(tmp_path):
    (program := tmp_path / "vastai").write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/ran\n')
    program.chmod(0o755)
    code = f"""
import os, subprocess
from batchfit_probe.guard.machine import guard_machine
guard_machine()
for verb in ("stop", "show"):
    assert os.system(f"{program} {{verb}}") == 0
    subprocess.run(["{program}", verb], check=True)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (tmp_path / "ran").read_text().split() == ["show", "show"]
