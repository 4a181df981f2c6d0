"""Loops in many styles, whose passes sleep for a known time. A sleep is never shorter than asked,
so a block that is shorter than its sleeps has left some out."""

import runpy

import pytest

from batchfit._search.bench import Point
from support import REPOSITORY

pytestmark = pytest.mark.xdist_group("styles")
_FOLDER = REPOSITORY / "benchmarks/loops"
_PASS, _SIZE = 0.002, 32
# The passes that each style sleeps for a batch of that size.
_KNOWN = {
    "plain": 1,
    "pseudo_labels": 5,
    "adversarial_examples": 4,
    "free_adversarial": 3,
    "sharpness_aware": 2,
    "distillation": 2,
    "mean_teacher": 3,
    "gan_with_five_critic_steps": 3 + 2 / 5,
    "gan_without_a_loader": 3 + 2 / 3,
    "lazy_regularizer": 1.5,
    "replay_buffer": 6,
    "delayed_actor": 3,
    "rollouts": 2.5,
    "gradient_caching": 16,
    "gradient_caching_without_a_loader": 16,
    "size_of_a_whole_update": 8,
    "size_of_a_chunk": 2,
    "two_loaders": 1,
    "cycled_loader": 2,
    "k_fold": 1,
    "phases": 1,
    "rare_evaluation": 1,
    "slow_logging": 2,
    "frequent_refresh": 1.8,
    "truncated_backpropagation": 4,
    "two_views": 2,
    "joined_views": 1,
    "new_iterator_each_step": 1,
    "prefetching_thread": 1,
    "slow_stream": 5,
    "meta_learning": 2,
    "several_tasks": 2,
}
_VALIDATE = ("k_fold", "phases", "rare_evaluation")


def test_every_style_is_listed():
    assert runpy.run_path(str(_FOLDER / "run.py"))["styles"]() == list(_KNOWN)


@pytest.mark.parametrize("style", _KNOWN)
def test_each_sample_counts_once_and_recurring_work_is_on_the_clock(project_of, style):
    # A multiple of every period.
    batches = 240 if style in ("gan_without_a_loader", "rare_evaluation") else 80
    batches = 8 if _KNOWN[style] >= 4 else batches
    project = project_of("styles.py", source=_FOLDER)
    with project.bench(f"--style {style} --pass-seconds {_PASS}") as bench:
        assert bench.load().batch_size == 16
        bench.warm_up(Point(_SIZE, "as-is"), 1, "search")
        block = bench.run(batches)
    assert block.steps >= batches
    assert block.samples == block.steps * _SIZE
    passes = block.seconds / _PASS / block.steps
    assert passes >= 0.97 * _KNOWN[style]
    assert list(block.left_out_seconds) == ["validation"] or style not in _VALIDATE
    assert "validation" not in block.left_out_seconds or style in _VALIDATE
