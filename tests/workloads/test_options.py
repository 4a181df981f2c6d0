"""Whole jobs with options, in real probes."""

import pytest
import torch

import batchfit
from support import ZOO, descriptor, warnings_of

pytestmark = pytest.mark.long
PICTURES = {"inputs": [{"shape": [3, 8, 8]}], "classes": 4}
ONE_SIZE = {"min_batch_size": 4, "max_batch_size": 4}


def tune(when_last, **keys):
    model = {"source": "python:optioned.py:Pictures", "args": {"when_last": when_last}}
    return batchfit.tune(
        descriptor("", None, ONE_SIZE, dataset=PICTURES, **keys) | {"model": model}
    )


@pytest.mark.parametrize(
    ("when_last", "words"), [("crashes", "died of signal"), ("errs", "differs")]
)
def test_an_option_that_breaks_is_dropped_with_its_reason(when_last, words):
    report = tune(when_last, options=["channels_last"])
    (found,), best = report.recommendation.option_results, report.recommendation
    assert (best.options, best.confirmed, found.outcome) == ({}, True, "failed")
    assert words in found.message
    assert not {"dtype_failed", "ceiling", "fell_back"} & warnings_of(report).keys()


def test_a_live_model_gets_its_option_and_is_left_as_it_was(monkeypatch):
    monkeypatch.syspath_prepend(ZOO)
    from optioned import Pictures

    model = Pictures("hurries")
    keys = {"dataset": PICTURES, "device": "cpu", "dtypes": ["fp32"], "limits": ONE_SIZE}
    best = batchfit.tune(model=model, options=["channels_last"], **keys).recommendation
    assert (best.options, best.confirmed) == ({"channels_last": True}, True)
    assert all(map(torch.Tensor.is_contiguous, model.parameters()))
