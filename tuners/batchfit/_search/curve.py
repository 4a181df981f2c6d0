"""A belief about one variant's throughput at every batch size.

A step costs a fixed time plus a time per sample, so throughput rises and levels off at a knee.
Real curves also have dips, peaks and cliffs, and the machine drifts. The belief is a Gaussian
process around the ideal shape, averaged over knees and over degrees of roughness and drift.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from batchfit._records.trial import Trial
from batchfit._search.policy import SearchPolicy
from batchfit._search.statistics import steady_log_rate

Array = NDArray[np.float64]

# The knee's position in octaves, and how sharply the two costs meet there.
_KNEE, _SHARPNESS = np.array(list(itertools.product(np.arange(-6, 17, 0.5), (0.7, 1.0, 2.0)))).T
# Wide enough that the plateau's level is learnt from the trials alone.
_LEVEL_VARIANCE = 25.0


def _ideal(octaves: Array) -> Array:
    """Log throughput below the plateau: a row per size, a column per shape."""
    ratio = 2 ** (_SHARPNESS * (_KNEE - octaves[:, None]))
    return np.asarray(-np.log1p(ratio) / _SHARPNESS)


class Curve:
    """Log throughput against batch size, given one variant's trials."""

    def __init__(
        self, trials: Sequence[Trial], noise: float, policy: SearchPolicy, knee: float | None = None
    ) -> None:
        """`knee` is where another variant levelled off, in octaves."""
        self._policy = policy
        self._octaves = np.log2([trial.batch_size for trial in trials])
        values, variances = np.array([steady_log_rate(t.timings, noise, policy) for t in trials]).T
        self._level = float(values.max())
        order = np.array([trial.number for trial in trials])
        together = np.exp(-np.abs(order[:, None] - order) / policy.drift_trials)
        straying = self._straying(self._octaves, self._octaves)
        self._residuals = (values - self._level)[:, None] - _ideal(self._octaves)
        centre, spread = self._octaves.min() + policy.knee_octaves[0], policy.knee_octaves[1]
        if knee is not None and policy.known_knee_spread:
            centre, spread = knee, policy.known_knee_spread
        shape_prior = -0.5 * ((_KNEE - centre) / spread) ** 2

        pairs = [(*a, *b) for a, b in itertools.product(policy.roughness, policy.drift)]
        rough, rough_weight, drift, drift_weight = np.array(pairs).T
        covariances = (
            _LEVEL_VARIANCE
            + rough[:, None, None] ** 2 * straying
            + (drift * noise)[:, None, None] ** 2 * together
            + np.diag(variances)
        )
        self._inverses = np.linalg.inv(covariances)
        self._solved = self._inverses @ self._residuals
        misfit = (self._residuals * self._solved).sum(axis=1)
        scores = shape_prior - 0.5 * misfit
        prior = np.log(rough_weight * drift_weight)
        scores += (prior - 0.5 * np.linalg.slogdet(covariances)[1])[:, None]
        weights = np.exp(scores - scores.max())
        # A row per (roughness, drift), a column per shape.
        self._weights = weights / weights.sum()
        self._rough = rough
        self.knee = float(self._weights.sum(axis=0) @ _KNEE)
        # The variance that drift adds to one more visit.
        self.drift_variance = float(self._weights.sum(axis=1) @ (drift * noise) ** 2)

    def predict(self, sizes: Sequence[int]) -> tuple[Array, Array]:
        """The mean and covariance of log throughput at `sizes`."""
        octaves = np.log2(sizes)
        scale = self._rough[:, None, None] ** 2
        cross = _LEVEL_VARIANCE + scale * self._straying(octaves, self._octaves)
        means = self._level + _ideal(octaves) + cross @ self._solved
        mean = (means * self._weights[:, None, :]).sum(axis=(0, 2))
        prior = _LEVEL_VARIANCE + scale * self._straying(octaves, octaves)
        within = prior - cross @ self._inverses @ cross.transpose(0, 2, 1)
        spread = (means - mean[:, None]) * np.sqrt(self._weights)[:, None, :]
        between = (spread @ spread.transpose(0, 2, 1)).sum(axis=0)
        return mean, np.tensordot(self._weights.sum(axis=1), within, 1) + between

    def _straying(self, a: Array, b: Array) -> Array:
        """How alike two sizes stray: partly as local bumps, partly as a slow bend."""
        policy, distance = self._policy, np.abs(a[:, None] - b)
        bumps = policy.bump_weight * np.exp(-distance / policy.bump_octaves)
        return np.asarray(bumps + np.exp(-0.5 * (distance / policy.bend_octaves) ** 2))
