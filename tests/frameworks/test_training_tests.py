"""The tests of training behind `objective: training_time`, for a model on real data."""

import pytest

import batchfit
from backends import TENSORFLOW, TORCH, probing
from batchfit._records.same_result import TrainingTest
from batchfit._search.bench import Point
from batchfit._search.same_result.losses import final_loss, gradient_error
from batchfit_probe.protocol.messages import Failure


@pytest.fixture(scope="module", params=[TORCH, TENSORFLOW])
def probes(request):
    with probing(request.param) as opened:
        yield opened


def _open(probes, args=None, **keys):
    dataset = {"source": probes.backend.source("learnable")}
    return probes.open("learner", args, dataset=dataset, optimizer="sgd", **keys)


def _tested(bench, size, accumulation, samples=0, rate=None):
    test = TrainingTest(start_samples=32, planned_samples=samples, accumulation_steps=accumulation)
    return [*bench.test_training(Point(size, "fp32"), rate, test)][-1]


@pytest.mark.parametrize("is_normalised", [False, True])
def test_a_trade_keeps_the_gradient_with_dropout_and_not_with_batch_norm(probes, is_normalised):
    bench = _open(probes, {"is_normalised": is_normalised})
    error = gradient_error(_tested(bench, 16, 1), _tested(bench, 4, 4))
    assert error > 0.1 if is_normalised else error < 1e-4


def test_every_size_trains_on_the_same_number_of_samples_from_the_same_loss(probes):
    bench = _open(probes, baseline={"learning_rate": 0.02})
    own, whole = _tested(bench, 4, 4, 768), _tested(bench, 16, 1, 768)
    slow = _tested(bench, 16, 1, 768, rate=0.0002)
    assert (own.own_learning_rate, own.optimizer) == (0.02, "SGD")
    assert own.start_loss == whole.start_loss == slow.start_loss
    assert [point.samples for point in own.points] == list(range(64, 769, 64))
    assert final_loss(own) == pytest.approx(final_loss(whole), rel=0.15)
    assert final_loss(own) < own.start_loss / 2 < final_loss(slow)


def test_a_rate_that_is_not_known_is_not_guessed(probes):
    with pytest.raises(Failure, match=r"needs your optimizer, or `baseline.learning_rate`"):
        _tested(_open(probes), 4, 1, 768)


@pytest.mark.parametrize("backend", [TORCH])
def test_what_cannot_be_tested_keeps_its_setting_and_says_why(backend):
    keys = {"dataset": {"source": backend.source("learnable")}, "limits": {"max_batch_size": 16}}
    report = batchfit.tune(backend.descriptor("slow_learner", dtypes="fp32", **keys))
    best = report.recommendation
    assert (report.objective, best.verdict, best.batch_size) == ("training_time", "keep", 4)
    assert "baseline.learning_rate" in best.reason
    assert best.changes == []
