"""What someone in a hurry reads: the summary, the progress, the help and the hints."""

import re

import nbclient
import nbformat
import pytest

import batchfit
from batchfit import Report, Spec, SpecError
from made_reports import compared_report, full_report, made_report
from stand_in_bench import Result, StandInBench
from support import QUICK_COMMAND, run_command, stand_in

MANY = (
    "dtype_slow",
    "few_updates",
    "time_limit",
    "noisy",
    "unconfirmed",
    "device_busy",
    "recipe_change",
)


def _changed(report, *codes, **keys):
    warnings = [{"code": code, "message": f"About {code}."} for code in codes]
    return Report(**report.model_dump() | {"warnings": warnings} | keys)


def _notes(report):
    return [line.partition(":")[0] for line in str(report).splitlines() if ": About " in line]


def test_the_summary_fits_a_screen_however_many_trials_and_warnings_there_are():
    report = compared_report(command="python train.py --bs 256")
    trials = [
        t.model_dump() | {"batch_size": t.batch_size * n} for t in report.trials for n in (1, 3)
    ]
    lines = str(_changed(report, *MANY, trials=trials)).splitlines()
    assert len(lines) <= 24
    assert lines[0].startswith("Use batch size 256")
    assert "Peak memory  3.00 GiB; the budget is 16.00 GiB" in lines
    bars = {line.split()[0]: line.split()[-1] for line in lines if "#" in line}
    assert (len(bars), bars["16"], bars["256"]) == (6, "baseline", "recommended")
    assert "    python train.py --bs 256" in lines
    assert lines[-1].startswith("16 trials and 5 more notes")


def test_what_undermines_the_answer_is_in_the_verdict_and_a_cause_is_told_once():
    report = _changed(made_report(), *MANY)
    verdict = str(report).splitlines()[0]
    doubts = "But it is not confirmed by a longer run, and other processes were using the device."
    assert verdict.endswith(doubts)
    assert doubts in report.to_html()
    assert _notes(report) == ["unconfirmed", "device_busy"]


def test_a_minor_note_is_left_out_and_an_unknown_one_is_shown():
    report = _changed(made_report(), "dtype_slow", "from_a_plugin", "few_updates", "recipe_change")
    assert _notes(report) == ["recipe_change", "from_a_plugin"]
    assert "But" not in str(report)


def test_noise_is_a_doubt_only_where_the_gain_is_not_proven():
    proven, unproven = compared_report(), compared_report(speedup_interval=(0.9, 2.5))
    assert ["But" in str(_changed(r, "noisy")) for r in (proven, unproven)] == [False, True]
    assert _notes(_changed(proven, "noisy")) == ["noisy"]


def _searched(bench, **keys):
    result = Result(bench, baseline={"batch_size": 8}, **keys)
    found = {"recommendation": result.best, "trials": result.trials}
    return _changed(made_report()._replace(spec=result.spec, **found), *result.warnings)


def test_the_gain_with_a_loader_follows_the_rate_with_that_loader():
    report = _searched(StandInBench(reading=0.0005))
    best = report.recommendation
    fed = best.end_to_end_speedup * best.baseline.end_to_end_samples_per_second
    gain = f"for the model alone, and {fed:.0f} with your loader, {best.end_to_end_speedup:.2f}x"
    assert gain in best.reason


def test_an_inconclusive_summary_names_the_rival_and_calls_the_baseline_no_best():
    noise = {"noise": 0.3, "drift": 0.5, "drift_seconds": 1}
    reports = (_searched(StandInBench(**noise, seed=n), limits={"time": 16}) for n in range(40))
    report = next(r for r in reports if "Stay with" in r.recommendation.reason)
    verdict, *rest = str(report).splitlines()
    assert re.search(r"; batch size \d+ in fp32 ran at .* its speed, not yet proven\.", verdict)
    assert [line.split()[0] for line in rest if line.endswith(" baseline")] == ["8"]
    assert not re.search("best so far|time_limit|looks faster", "\n".join(rest))


def test_a_recommendation_prints_its_setting_and_its_reason_alone():
    assert repr(full_report().recommendation) == (
        "Recommendation(batch_size=256, dtype='fp32', device='cuda:0', "
        "reason='Use batch size 256 in fp32 on a stand-in.')"
    )


def test_latency_is_shown_only_when_it_is_limited():
    spec = {"model": "torchvision:resnet18", "mode": "infer", "limits": {"latency_ms": 2000}}
    assert "latency" not in str(full_report())
    assert "1.3 s; the limit is 2 s" in str(_changed(full_report(), spec=spec))


def test_a_failed_report_prints_its_error_as_text():
    report = Report._of_failure(made_report().spec, "model_error", "it \x1b[2Jbroke")
    assert (str(report), repr(report)) == ("error: it ?[2Jbroke", "<Report: it ?[2Jbroke>")


@pytest.mark.parametrize("progress", [True, None])
def test_python_shows_progress_when_asked_and_is_silent_in_a_pipe(capsys, progress):
    seen = []
    report = batchfit.tune(stand_in(most=2), progress=progress, on_trial=seen.append)
    output, errors = capsys.readouterr()
    assert (output, len(seen)) == ("", len(report.trials))
    assert errors.count("trial ") == (len(seen) if progress else 0)


@pytest.mark.long
def test_a_notebook_shows_progress_by_itself_and_the_summary():
    code = f"import batchfit; print(batchfit.tune({stand_in(most=2)}))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    outputs = nbclient.execute(notebook).cells[0].outputs
    shown = "".join(output.text for output in outputs)
    assert ("trial 0: batch" in shown, "\x1b" in shown, "Warning" in shown) == (True, False, False)
    assert "samples/s by batch size" in outputs[-1].text


def test_help_opens_with_three_examples_and_groups_the_flags():
    opening, _, flags = run_command("tune", "--help").stdout.partition("Arguments:")
    assert opening.count("    batchfit tune ") == 3
    limits = flags.partition("Limits:")[2].partition("\n\n")[0]
    assert ("--memory SIZE" in limits, "--json" in limits) == (True, False)


@pytest.mark.parametrize("form", [str, lambda text: {"model": text}], ids=["alone", "as a key"])
@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("distilbert/distilgpt2", "write hf:distilbert/distilgpt2"),
        ("https://huggingface.co/google/flan-t5-small", "write hf:google/flan-t5-small"),
        ("resnet18", "write torchvision:resnet18, timm:resnet18 or hf:resnet18"),
        ("src/net.py:build", "did you mean python:src/net.py:build"),
        ("runs/best.pt", "weights alone cannot be run"),
        ("net.onnx", "did you mean onnx:net.onnx"),
    ],
)
def test_a_likely_slip_gets_the_right_hint(form, typed, hint):
    with pytest.raises(SpecError, match=hint):
        Spec.load(form(typed))


@pytest.mark.parametrize(
    ("arguments", "keys", "hint"),
    [
        ([object()], {}, r"tune\(model=...\)"),
        (["train.py"], {"args": ["--lr", "1"]}, "for a script 'model.argv'"),
        (["net.py"], {"dataset": {"inputs": 3}}, "python:FILE:NAME"),
    ],
)
def test_a_likely_slip_in_python_gets_the_right_hint(arguments, keys, hint):
    with pytest.raises(SpecError, match=hint):
        batchfit.tune(*arguments, **keys)


def test_a_script_without_the_command_is_told_it():
    done = run_command("train.py")
    assert (done.returncode, "`batchfit tune train.py`" in done.stderr) == (2, True)


def test_a_missing_descriptor_is_not_taken_for_a_hub_model():
    with pytest.raises(SpecError, match="No such file or directory; give a script, a descriptor"):
        Spec.load("jobs/big.yaml")


@pytest.mark.long
def test_a_model_file_given_as_a_script_is_told_how_to_name_its_model(tmp_path):
    code = "import torch\ndef pad(): ...\ndef make_model(): return torch.nn.Linear(2, 2)\n"
    (tmp_path / "net.py").write_text(code)
    done = run_command("tune", "net.py", cwd=tmp_path, command=QUICK_COMMAND)
    assert (done.returncode, "python:net.py:make_model" in done.stderr) == (2, True)
