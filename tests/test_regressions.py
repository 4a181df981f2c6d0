"""One fixed size, and the check of one report against another."""

import csv
import json
import socket

import pytest

import batchfit
from batchfit._descriptor.fixed_size import with_fixed_size
from batchfit._process.git import checkout_of
from batchfit._process.launcher import Launcher
from batchfit._reports.files import parse_report, read_report
from batchfit._reports.values import shown_apart
from made_reports import full_report, made_report
from repositories import git
from stand_in_bench import GIB, Result, StandInBench, saturating
from support import run_command, stand_in, watched

_FIXED = {"baseline": {"batch_size": 64}, "limits": {"min_batch_size": 64, "max_batch_size": 64}}


def _measured(longer=1.0, larger=1.0, keys=_FIXED, **bench):
    """A report of a job on stand-in curves."""
    curves = (
        lambda size, dtype: longer * saturating(size, dtype),
        lambda size, dtype: larger * (GIB + size * 2**23),
    )
    result = Result(StandInBench(*curves, **bench), mode="infer", **keys)
    found = {"recommendation": result.best, "devices": [result.best], "trials": result.trials}
    return made_report()._replace(spec=result.spec, **found)


def _findings(diff):
    return {change.figure: change.finding for change in diff.changes}


def test_a_fixed_size_is_confirmed_and_repeated_until_its_mean_is_known():
    quiet, noisy = _measured(), _measured(drift=0.1, drift_seconds=1)
    assert [t.purpose for t in quiet.trials] == ["search", "confirm", *["repeat"] * 7]
    assert {trial.batch_size for trial in noisy.trials} == {64}
    assert 7 < sum(trial.purpose == "repeat" for trial in noisy.trials) <= 24
    best = quiet.recommendation
    assert (best.confirmed, best.speedup, quiet.stop_reason) == (True, None, "converged")
    assert best.reason.startswith("Measured batch size 64 in fp32 on cpu: 762 samples/s")


def test_repeats_keep_within_the_time():
    keys = _FIXED | {"limits": _FIXED["limits"] | {"time": 10}}
    result = Result(bench := StandInBench(), **keys)
    assert (result.best.confirmed, bench.clock < 10, len(result.trials) < 9) == (True, True, True)


@pytest.mark.long
def test_noise_raises_no_alarm_and_hides_no_slowdown():
    def job(seed, longer=1.0):
        return _measured(longer, seed=seed, noise=0.05, drift=0.05, drift_seconds=1)

    before = [job(seed) for seed in range(10)]
    same, slower = ([job(seed, longer) for seed in range(10, 14)] for longer in (1, 1.25))
    alarms = [
        sum(batchfit.diff(a, b).regressed for a in before for b in own) for own in (same, slower)
    ]
    assert (alarms[0] <= 2, alarms[1] >= 38) == (True, True)


def test_a_fixed_size_runs_on_the_users_own_heap_and_does_not_time_the_processor():
    job = batchfit.Spec.load({"model": "timm:a", **_FIXED}).model_dump()
    assert "MALLOC_TRIM_THRESHOLD_" not in Launcher("torch", job, "cpu").environment
    report = batchfit.tune(stand_in({}, 2), batch_size=2)
    assert {timing.host_speed for trial in report.trials for timing in trial.timings} == {None}


def test_equal_limits_alone_are_no_fixed_size():
    spec = batchfit.Spec.load("timm:a", {"limits.min_batch_size": 8, "limits.max_batch_size": 8})
    assert not spec._has_fixed_size()


def test_each_figure_has_its_change_and_its_threshold():
    before = _measured(reading=0.001)
    found = batchfit.diff(before, _measured(1.25, 1.05, reading=0.001))
    assert found.summary.startswith("Regression: samples/s fell by 20.0% (-20.0% to -20.0%), where")
    assert _findings(found) == {
        "samples_per_second": "regressed",
        "end_to_end_samples_per_second": "regressed",
        "peak_memory_bytes": "worse",
        "latency_p50_ms": "worse",
        "latency_p95_ms": "worse",
    }
    assert all(change.interval for change in found.changes)
    assert batchfit.diff(before, _measured(reading=0.002)).summary.count("with your loader") == 1
    larger = _measured(larger=2.2)
    allowed = ("10%", 0.5, " 150% ", None)
    alarms = [batchfit.diff(before, larger, max_memory_growth=x).regressed for x in allowed]
    assert alarms == [True, True, False, False]


@pytest.mark.parametrize(("rate", "spread"), [(850, 0.9), (1000, 0.6)])
def test_an_interval_that_reaches_past_the_threshold_does_not_pass(rate, spread):
    before, after = (
        made_report(rate=own, samples_per_second_interval=(spread * own, own / spread))
        for own in (1000, rate)
    )
    found = batchfit.diff(before, after)
    assert (found.verdict, found.passed, found.regressed) == ("undecided", False, False)
    assert found.summary.startswith("Could not tell: samples/s")
    assert found.summary.endswith("with `batchfit check --against REF`.")


@pytest.mark.parametrize(("rate", "status"), [(950, 0), (850, 3), (45, 1)])
def test_a_single_run_proves_only_a_very_large_change(tmp_path, rate, status):
    for name, own in (("a.json", 1000), ("b.json", rate)):
        (tmp_path / name).write_text(made_report(rate=own).model_dump_json())
    done = run_command("diff", "a.json", "b.json", "--json", cwd=tmp_path)
    found = json.loads(done.stdout)
    assert (done.returncode, found["changes"][0]["interval"]) == (status, None)
    assert (found["passed"], found["regressed"]) == (status == 0, status == 1)


@pytest.mark.parametrize("doubt", [{"confirmed": False}, {"verdict": "inconclusive"}])
def test_an_unconfirmed_side_is_not_judged(doubt):
    pair = made_report(), made_report(**doubt)
    assert "the later job ended before" in batchfit.diff(*pair).summary
    assert batchfit.diff(*pair).verdict == batchfit.diff(*pair[::-1]).verdict == "undecided"


def test_a_loader_that_was_timed_once_still_counts_and_one_that_was_not_is_missed():
    before, slow = _measured(reading=0.001), _measured(reading=0.004)
    first = next(trial for trial in slow.trials if trial.end_to_end)
    once = [t if t is first else t._replace(end_to_end=None) for t in slow.trials]
    found = batchfit.diff(before, slow._replace(trials=once))
    assert found.summary.startswith("Regression: samples/s with your loader fell by")
    found = batchfit.diff(before, _measured())
    assert found.verdict == "undecided"
    assert "only one side has a figure for samples/s with your loader" in found.summary


def test_generation_is_compared_by_the_runs_that_give_its_interval():
    before = _measured()
    lucky = before.recommendation._replace(first_token_ms=5, samples_per_second=9e3, estimated=True)
    found = batchfit.diff(before._replace(recommendation=lucky, devices=[lucky]), before)
    assert (found.regressed, "time for a full call" in found.cautions[0]) == (False, True)


def test_a_service_that_is_away_is_no_regression():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert run_command("diff", "a" * 32, "b" * 32, "--server", server).returncode == 2


def test_searches_that_end_at_different_sizes_are_no_growth_in_memory():
    small, large = (_measured(keys={"limits": {"max_batch_size": most}}) for most in (64, 512))
    found = batchfit.diff(small, large)
    (memory,) = (change for change in found.changes if change.figure == "peak_memory_bytes")
    assert (found.regressed, memory.change, memory.batch_size <= 64) == (False, 0, True)
    assert [d.key for d in found.differences] == ["batch size on cpu", "limits.max_batch_size"]


def test_devices_are_compared_with_themselves_and_a_lost_answer_regresses():
    before = full_report()
    card, cpu = before.devices
    after = before._replace(devices=[cpu._replace(samples_per_second=100), card])
    regressed = [c.device for c in batchfit.diff(before, after).changes if c.finding == "regressed"]
    assert regressed == ["cpu"]
    failed = batchfit.Report._of_failure(before.spec, "nothing_fits", "too large\n\ntrace")
    found = batchfit.diff(before, failed)
    assert (found.regressed, "no answer (too large)" in found.summary) == (True, True)
    assert "hardware" not in str(found)
    late = batchfit.Report._of_failure(before.spec, "time_limit", "no step in time")
    cancelled = late._replace(status="cancelled", error=None)
    assert [batchfit.diff(before, r).verdict for r in (late, cancelled)] == ["undecided"] * 2
    with pytest.raises(batchfit.SpecError, match="before: has no answer"):
        batchfit.diff(failed, before)


def test_what_differs_is_named_and_stays_text():
    after = made_report("a|b\x1b\n<i>", "Other GPU", quiet=False)._replace(git_commit="f" * 40)
    found = batchfit.diff(made_report(), after)
    keys = [(d.kind, d.key) for d in found.differences]
    assert keys == [("descriptor", "name"), ("code", "commit"), ("machine", "device")]
    assert [caution.split()[1] for caution in found.cautions] == ["processes", "hardware", "report"]
    assert "\\<i\\> |" in found.to_markdown()
    assert "a|b? <i>" in str(found)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: batchfit.diff("none.json", "none.json"), "none.json"),
        (lambda: batchfit.diff(made_report(), made_report(), max_slowdown=10), "0.1 or 10%"),
        (lambda: batchfit.diff(made_report(), made_report(), max_slowdown="-5%"), "max_slowdown"),
        (lambda: with_fixed_size({}, "0"), "batch_size: should be 1 or more"),
        (lambda: with_fixed_size({"limits.max_batch_size": 8}, 16), "contradicts a fixed"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(batchfit.SpecError, match=words):
        call()


def test_a_folder_without_a_commit_has_none(tmp_path):
    git(tmp_path, "init", "-q")
    assert checkout_of(str(tmp_path)) == checkout_of(str(tmp_path / "missing")) == (None, None)


@pytest.mark.long
def test_a_slower_commit_fails_the_command(tmp_path):
    spec, _ = watched(tmp_path, {})
    (root := tmp_path / spec["root"]).joinpath("job.json").write_text(json.dumps(spec))
    for words in ("init -q", "add .", "commit -qm first"):
        git(root, *words.split())
    for name in ("before.json", "after.json"):
        done = run_command("tune", root / "job.json", "--batch-size", 3, "--json")
        (tmp_path / name).write_text(done.stdout)
        report = parse_report(done.stdout.encode())
        assert {trial.batch_size for trial in report.trials} == {3}
        assert (report.recommendation.confirmed, report.git_dirty) == (True, name == "after.json")
        assert report.git_commit == git(root, "rev-parse", "HEAD")
        slower = "import stand_in\ndef build(**c): return stand_in.costs(cpu_launch=80, **c)"
        (root / "model.py").write_text(slower)

    def run(*words):
        return run_command(*words, cwd=tmp_path)

    done = run("diff", "before.json", "after.json", "--format", "markdown")
    assert (done.returncode, done.stdout[:28]) == (1, "**Regression: samples/s fell")
    assert "| code: model.py |" in done.stdout
    done = run("diff", "after.json", "before.json", "--format", "csv")
    first = next(csv.DictReader(done.stdout.splitlines()))
    assert (done.returncode, first["finding"]) == (0, "better")
    done = run("compare", "before.json", "after.json")
    assert "train (after.json)" in done.stdout
    assert done.stderr.endswith("batchfit diff before.json after.json\n")


def test_a_diff_of_two_models_says_so_first():
    before, other = made_report(), made_report(model="timm:other")
    assert batchfit.diff(before, other).summary == "No regression."  # it may only have been moved
    larger = other._replace(workload=other.workload._replace(parameters=2))
    assert batchfit.diff(before, larger).summary.startswith(
        "These are different models, torchvision:resnet18 and timm:other. No"
    )


def _differences(before, after):
    return [(d.key, d.before, d.after) for d in batchfit.diff(before, after).differences]


def test_a_diff_tells_a_number_from_its_text():
    models = ({"source": "python:m.py:f", "args": {"width": width}} for width in (64, "64"))
    reports = (made_report(model=model) for model in models)
    assert _differences(*reports) == [("model.args.width", "64", '"64"')]


def test_a_diff_lists_the_packages_that_both_jobs_imported_in_other_versions():
    def using(**versions):
        report = made_report()
        return report._replace(workload=report.workload._replace(packages=versions))

    before = using(numpy="2.0", timm="0.9", tqdm="4")
    assert _differences(before, using(numpy="2.0", timm="1.0")) == [("package timm", "0.9", "1.0")]
    assert _differences(using(), before) == []
    many = (using(**dict.fromkeys("abcdefghijkl", version)) for version in "12")
    assert _differences(*many)[10:] == [("2 more packages", "", "changed")]


def test_a_file_too_large_for_a_report_is_not_read(tmp_path):
    with (file := tmp_path / "model.json").open("wb") as opened:
        opened.truncate(2**40)
    for path in (file, "/dev/zero"):
        with pytest.raises(batchfit.SpecError, match="is larger than 16 MiB"):
            read_report(path)


@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        ("train", "infer", ("train", "infer")),
        (64, "64", ("64", '"64"')),
        (True, "true", ("true", '"true"')),
        (None, "unset", ("unset", '"unset"')),
        ("", " ", ('""', '" "')),
        ("a", "a ", ('"a"', '"a "')),
        ("a b", "a\xa0b", ('"a b"', r'"a\u00a0b"')),
        ("ab", "a\u200bb", ('"ab"', r'"a\u200bb"')),
        ("a b", "a  b", (r'"a\u0020b"', r'"a\u0020\u0020b"')),
        ("\xe9", "e\u0301", (r'"\u00e9"', r'"e\u0301"')),
        ("x" * 200 + "1", "x" * 200 + "2", (f"...{'x' * 40}1", f"...{'x' * 40}2")),
    ],
)
def test_values_that_differ_never_look_the_same(then, now, expected):
    assert shown_apart(then, now) == expected
