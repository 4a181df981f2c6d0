"""The wording of reports, where no browser is needed to see it."""

from types import SimpleNamespace

import pytest

from batchfit import Spec
from batchfit._render.peak import why_not_the_peak
from batchfit._render.progress import Progress
from batchfit._render.remedies import as_keys
from batchfit._render.rows import facts
from batchfit_cli._options import Format
from batchfit_cli._report import OutputOptions, print_report
from batchfit_service._api.pages import _progress_sentence
from made_reports import compared_report

_RACE = {"model": "hf:a/b", "objective": "learning", "dataset": {"source": "npz:a.npz"}}


def _facts(report):
    return {fact.label: str(fact) for own in facts(report).values() for fact in own}


def test_without_a_loader_the_gain_is_the_models():
    shown = _facts(compared_report(end_to_end_speedup=None, end_to_end_speedup_interval=None))
    assert shown["Gain"] == "1.50x; between 1.42x and 1.58x, over batch size 16"
    assert "Gain of the model alone" not in shown


@pytest.mark.parametrize(
    ("source", "words"), [("stated", "as you stated"), ("assumed", "baseline.batch_size")]
)
def test_a_kept_baseline_says_where_it_came_from(source, words):
    baseline = {"batch_size": 256, "dtype": "fp32", "samples_per_second": 1000, "source": source}
    shown = _facts(compared_report(verdict="keep", baseline=baseline))
    assert shown["Batch size to keep"] == "256; confirmed"
    assert words in shown["Baseline"]


def test_the_terminals_chart_has_no_interrupted_size_and_no_false_advice(capsys):
    print_report(
        compared_report(verdict="inconclusive"), OutputOptions(Format.text, None, None, True)
    )
    bars = capsys.readouterr().out.split("\n\n")[2].splitlines()[1:]
    assert [bar.split()[0] for bar in bars] == ["1", "4", "16", "64", "256"]
    assert bars[-1].endswith("1,000 best so far")


def test_progress_lines_say_why_a_trial_was_made(capsys):
    with Progress("loading") as progress:
        for trial in compared_report().trials[4:7]:
            progress.update(trial)
    plain, compared, interrupted = capsys.readouterr().err.splitlines()
    assert plain == "trial 4: batch 256 fp32, ok, 970 samples/s, 3.00 GiB"
    assert compared.endswith("(comparison with the baseline; resumed)")
    assert interrupted.startswith("trial 6: batch 1024 fp32, interrupted")


def test_a_running_jobs_page_names_options_and_calls_no_size_fastest_during_a_race():
    job = SimpleNamespace(status="running", progress=None, spec=Spec.load(_RACE))
    trial = compared_report().trials[4]
    with_option = trial._replace(options={"threads": 4})
    assert "256 in fp32 + threads=4, at 970" in _progress_sentence(job, [with_option])
    assert _progress_sentence(job, [trial, trial._replace(purpose="race")]).startswith("Racing")


def test_a_peak_that_is_not_the_answer_is_explained():
    report = compared_report()
    assert why_not_the_peak(report) is None
    high = report.trials[3]._replace(samples_per_second=1300)
    causes = {"ok": "brief trials. If", "over_budget": "not pass"}
    for status, words in causes.items():
        trials = [*report.trials[:3], high._replace(status=status), *report.trials[4:]]
        assert words in why_not_the_peak(report._replace(trials=trials))


def test_a_peak_that_the_answer_matched_in_brief_trials_calls_for_nothing():
    report = compared_report()
    trials = [
        t._replace(samples_per_second=1300) if t.number in (3, 4) else t for t in report.trials
    ]
    assert why_not_the_peak(report._replace(trials=trials[:5])).endswith("as fast in those.")


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("add --device cuda:1.", "add device: cuda:1."),
        ("start fewer, or leave --device out", "start fewer, or leave device out"),
        ("or add --set world_size=4 to estimate", "or add world_size: 4 to estimate"),
        ("`--set 'model.settings.batch_size=a b.py:N'`", "`model.settings.batch_size: a b.py:N`"),
        ("train.py: error: argument --device: invalid", None),
    ],
)
def test_a_remedy_on_the_page_names_keys_and_leaves_the_scripts_flags(message, shown):
    assert as_keys(message) == (shown or message)
