import json
import os
import re
import signal
import subprocess
import sys

import pytest

from batchfit import Report
from support import COMMAND, QUICK_COMMAND, descriptor, run_command


def test_verbose_has_the_answer_then_the_trials():
    flags = ("--device", "cpu", "--dtypes", "FP32", "--max-batch-size", 32, "--baseline", 16)
    done = run_command("tune", "standin:model", *flags, "--verbose")
    assert done.returncode == 0, done.stderr
    sentence, _, headings, _, first, *_ = done.stdout.splitlines()
    assert re.match(r"(Use|Keep) batch size \d+ in fp32 .* samples/s .*your baseline", sentence)
    assert headings.split()[:4] == ["#", "batch", "dtype", "samples/s"]
    assert first.split()[:3] == ["0", "16", "fp32"]
    assert re.search(r"(?m)^ +\d+ #+ [\d,]+ recommended$", done.stdout)
    assert re.search(r"(?m)^Limited by +\w+; ", done.stdout)
    assert done.stdout.isascii()
    assert "\x1b" not in done.stdout + done.stderr
    assert done.stderr.startswith("exploring\ntrial 0: batch 16 fp32, ok")


def test_flags_override_and_json_is_alone_on_standard_output():
    flags = "--input 3x32x32 --mode infer --max-batch-size 2 --device cpu --dtypes fp32 --json"
    done = run_command(
        "tune", "torchvision:resnet18", *flags.split(), "--set", "model.args.num_classes=3"
    )
    report = Report.model_validate_json(done.stdout)
    assert (done.returncode, report.status, report.origin) == (0, "succeeded", "local")
    assert report.workload.parameters == 11_178_051
    assert report.workload.input_shapes == [[report.recommendation.batch_size, 3, 32, 32]]
    assert report.devices == [report.recommendation]
    assert report.recommendation.speedup is None


def test_ctrl_c_keeps_what_was_measured(tmp_path):
    job = tmp_path / "job.json"
    job.write_text(json.dumps(descriptor("Plain", {"pause": 0.2}, {"max_batch_size": 4096})))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test run in the background inherits an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*COMMAND, "tune", job, "--json"], **options) as tuner:
        next(line for line in tuner.stderr if line.startswith("trial 0"))
        tuner.send_signal(signal.SIGINT)
        output, errors = tuner.communicate()
    report = Report.model_validate_json(output)
    assert (tuner.returncode, report.status) == (130, "cancelled")
    assert report.trials[0].samples_per_second > 0
    assert not report.recommendation.confirmed
    assert "Traceback" not in errors


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["torchvision:resnet81"], "torchvision has no model 'resnet81'; did you mean resnet18"),
        (["torchvision:resnet18", "--set", "limit.time=3"], "did you mean 'limits'?"),
        (["torchvision:resnet18", "--device", "cuda:99"], "there is no device 'cuda:99' here"),
        (["[bold]job.yaml"], "[bold]job.yaml: No such file"),
    ],
)
def test_bad_input_gives_one_clear_line(arguments, words):
    done = run_command("tune", *arguments, command=QUICK_COMMAND)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert words in line


@pytest.mark.parametrize("arguments", [["tune", "torchvision:resnet18"], ["devices"], ["doctor"]])
def test_a_missing_extra_gives_one_clear_line(tmp_path, arguments):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    done = run_command(*arguments, "--interpreter", tmp_path, env=os.environ | {"PYTHONPATH": ""})
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert 'pip install ".[torch]"' in line


@pytest.mark.long
def test_devices_lists_the_cpu_under_every_framework():
    cpus = [d for d in json.loads(run_command("devices", "--json").stdout) if d["id"] == "cpu"]
    assert [cpu["framework"] for cpu in cpus] == [
        "torch",
        "tensorflow",
        "mindspore",
        "tvm",
        "standin",
    ]
    assert all(0 < cpu["free_memory_bytes"] <= cpu["total_memory_bytes"] for cpu in cpus)


@pytest.mark.parametrize(("typed", "offered"), [("jobs c", "cancel"), ("tune x --mode i", "infer")])
def test_the_shell_completes_commands_and_values(typed, offered):
    asking = {"COMP_WORDS": f"batchfit {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = run_command(env=os.environ | asking | {"_BATCHFIT_COMPLETE": "complete_bash"})
    assert done.stdout.split() == [offered]


@pytest.mark.long
def test_doctor_prints_each_check():
    examination = json.loads(run_command("doctor", "--device", "cpu", "--json").stdout)
    checks = {check["name"]: check["detail"] for check in examination["checks"]}
    assert ("a long run's time" in checks["timing"], "dtype bf16-true" in checks) == (True, True)


def test_help_and_the_service_import_nothing_heavy():
    script = (
        "import sys, batchfit_cli; assert not {'pydantic', 'rich.console'} & set(sys.modules);"
        "import batchfit_service._app, batchfit_client;"
        "assert not {'torch', 'tensorflow', 'optuna', 'ray'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
