"""Each example runs as its reader would run it, with fewer sizes to try."""

import json
import subprocess
import sys

import pytest

from support import QUICK_COMMAND, REPOSITORY, run_command

EXAMPLES = REPOSITORY / "examples"
_long = pytest.mark.long


def _tune(name, command=QUICK_COMMAND):
    done = run_command("tune", EXAMPLES / name, "--max-batch-size", 2, "--json", command=command)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["recommendation"]["confirmed"]
    return report


@_long
def test_keras():
    assert _tune("keras_model/job.yaml")["workload"]["dataset_size"] == 4096


@_long
def test_embeddings_report_tokens_and_say_which_weights_ran():
    report = _tune("embeddings.yaml")
    best, workload = report["recommendation"], report["workload"]
    assert best["tokens_per_second"] == pytest.approx(64 * best["samples_per_second"])
    assert (workload["weights"], len(workload["revision"])) == ("random", 40)


@_long
def test_lora_trains_only_its_adapters_and_is_left_as_it_is():
    report = _tune("lora/job.yaml")
    assert report["recommendation"]["dtype"] == "as-is"
    assert 0 < report["workload"]["trainable_parameters"] < report["workload"]["parameters"] / 100
    assert "weights_cast" not in [warning["code"] for warning in report["warnings"]]


@_long
def test_own_environment():
    assert _tune("own_environment.yaml")["environment"]["framework_version"].startswith("2.12.")


@_long
def test_live_objects():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "live_objects.py"], text=True)
    assert "samples/s" in printed
    assert "DataLoader(dataset, batch_size=" in printed
