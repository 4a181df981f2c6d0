"""A message names what its reader types, and its remedy works when it is pasted."""

import ast
import re
import shlex

import pytest
import typer

import batchfit
from batchfit import Report
from batchfit._render.peak import why_not
from batchfit._render.remedies import FLAGS, as_flags, as_keywords
from batchfit_cli._app import app
from made_reports import compared_report
from support import QUICK_COMMAND, REPOSITORY, run_command, stand_in

_JOB = "standin:model --device cpu"
_OF_OTHER_PROGRAMS = (
    "--address --bs --data-binary --force-reinstall --gpus --help --index-url --install "
    "--nproc-per-node --num-cpus --num-gpus"
)


def _tune(line):
    return run_command("tune", *shlex.split(line), command=QUICK_COMMAND)


def _messages():
    """The sentences of the source, with 1 for each value that is filled in."""
    for top in ("tuners", "cli", "service", "client"):
        for file in (REPOSITORY / top).rglob("*.py"):
            tree = ast.parse(file.read_text())
            docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
            for node in set(ast.walk(tree)) - docstrings:
                if isinstance(node, ast.Constant) and str(node.value).count(" ") > 1:
                    yield file.name, str(node.value)


def _flags(command):
    own = {name for flag in command.params for name in (*flag.opts, *flag.secondary_opts)}
    return own.union(*map(_flags, getattr(command, "commands", {}).values()))


def test_every_flag_that_a_message_names_exists():
    named = {f for _, text in _messages() for f in re.findall(r"(?<=[ `])--[a-z][a-z-]+", text)}
    assert named - _flags(typer.main.get_command(app)) <= set(_OF_OTHER_PROGRAMS.split())


def test_no_remedy_names_a_limit_in_a_form_that_is_not_reworded():
    bare = re.compile(r"[a-z] (limits|baseline)\.[a-z_]+\b|`batchfit [^`]*\.\.\.")
    found = {(file, text) for file, text in _messages() if bare.search(text)}
    assert {(file, text) for file, text in found if "--baseline or" not in text} == set()


def test_each_flag_sets_the_key_that_it_stands_for(monkeypatch):
    def load(source, overrides):
        raise LookupError(*overrides)

    monkeypatch.setattr(batchfit.Spec, "load", load)
    for key, flag in FLAGS.items():
        with pytest.raises(LookupError, match=f"^{key}$"):
            app(["tune", "timm:a", flag, "1"], standalone_mode=False)


@pytest.mark.parametrize(
    ("remedy", "flag", "keyword"),
    [
        ("limits.time: 20m", "--time 20m", "limits={'time': '20m'}"),
        ("device: [cpu, cuda:0]", "--device cpu,cuda:0", "device=['cpu', 'cuda:0']"),
        ("compile: false", "--no-compile", "compile=False"),
        ("loss: mse", "--set loss=mse", "loss='mse'"),
        ("baseline.batch_size", "--baseline", "baseline.batch_size"),
        ("loss", "loss", "loss"),
    ],
)
def test_a_remedy_is_worded_for_its_reader_and_a_traceback_is_left(remedy, flag, keyword):
    message = "len(dataset.classes) failed in mode: infer; use `{}`"
    assert as_flags(message.format(remedy)) == message.format(flag)
    assert as_keywords(message.format(remedy)) == message.format(keyword)


@pytest.mark.parametrize(
    ("flags", "symptom", "flag"),
    [
        ("--max-batch-size 2 --memory 1MiB", "the smallest, needs", "--memory"),
        (
            "--max-batch-size 2 --mode infer --latency-ms 0.1 --set model.args.cpu_launch=40",
            "the limit is 0.1",
            "--latency-ms",
        ),
        ("--max-batch-size 2 --mode infer --set limits.effective_batch_size=2", "no eff", "--mode"),
        (
            "--max-batch-size 16 --baseline 2 --set model.args.cpu_launch=30",
            "recipe_change",
            "--effective-batch-size",
        ),
    ],
)
def test_a_pasted_remedy_ends_what_the_message_is_about(flags, symptom, flag):
    first = _tune(f"{_JOB} {flags}")
    (line,) = (line for line in (first.stdout + first.stderr).splitlines() if symptom in line)
    assert not re.search(r"limits\.|baseline\.|\.\.\.", line)
    second = _tune(f"{_JOB} {flags} {re.search(f'`({flag} [^`]+)`', line)[1]}")
    assert (second.returncode, symptom in second.stdout + second.stderr) == (0, False)


def test_a_job_that_had_no_time_says_how_much_to_give_it():
    report = batchfit.tune(stand_in({"cpu_launch": 9000}, limits={"time": 1}))
    assert "use `limits.time: 2s`" in report.error.message
    assert "use `limits={'time': '2s'}`" in str(report)


def test_a_problem_is_named_by_its_flag_or_by_its_file_and_key(tmp_path):
    (job := tmp_path / "job.yaml").write_text("model: standin:model\nlimits: {time: soon}")
    lines = _tune(f"{job} --memory 8G").stderr.removeprefix("error: ").splitlines()
    assert sorted(line.split(": ")[0] for line in lines) == ["--memory", str(job)]
    assert "job.yaml: limits.time: expected a duration" in max(lines)


def test_a_scripts_flag_before_the_dashes_gets_the_whole_line():
    done = _tune("train.py --data 'my data' --epochs 3")
    assert "`batchfit tune train.py -- --data 'my data' --epochs 3`" in done.stderr


def test_a_trial_that_was_set_aside_is_not_why_a_size_lost():
    report = compared_report()
    passed = report.trials[3]
    void = passed._replace(status="interrupted", message="it was made in place")
    assert why_not(report, [void, passed], []) == why_not(report, [passed], [])


def test_the_chart_shows_no_lead_that_only_brief_trials_had():
    report = compared_report()
    best = report.recommendation
    brief = report.trials[3]._replace(purpose="search", samples_per_second=2 * best._rate)
    trials = [brief._replace(batch_size=size) for size in (best.batch_size, 2 * best.batch_size)]
    lines = str(Report.model_validate(report._replace(trials=trials).model_dump())).splitlines()
    bars = {line.split()[0]: line.count("#") for line in lines if " #" in line}
    assert bars[str(best.batch_size)] == bars[str(2 * best.batch_size)] == 30
    assert "runs faster" not in "".join(lines)
