"""What the search is asked: the part of a descriptor that it needs, resolved for one device."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from batchfit._descriptor.kinds.base import Mode
from batchfit._descriptor.kinds.options import option_names
from batchfit._descriptor.sections import Limits
from batchfit._descriptor.spec import Spec
from batchfit._records.recommendation import BaselineSource
from batchfit._search.bench import Abilities, Point, Recipe, Variant
from batchfit._search.policy import POLICY, SearchPolicy
from batchfit._search.sizes import Sizes
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import Place


@dataclass(frozen=True)
class Question:
    """Build one with `resolve`."""

    objective: str
    sampler: str
    seed: int
    tolerance: float
    limits: Limits
    world_size: int
    mode: Mode
    trains: bool
    runtime: str
    dataset_size: int | None
    sizes: Sizes
    # Highest precision first.
    variants: tuple[Variant, ...]
    baseline: Point
    baseline_source: BaselineSource
    memory_budget: int
    # When the search must have ended, on the bench's clock.
    deadline: float
    device: str = "cpu"
    device_name: str | None = None
    emulated: frozenset[str] = frozenset()
    # Whether the user listed the dtypes, so that each has to be tried.
    names_dtypes: bool = True
    abilities: Abilities = Abilities()  # noqa: RUF009
    has_fixed_size: bool = False
    # Whether to end with the finalists' round, the confirmation and the baseline.
    confirm: bool = True
    policy: SearchPolicy = POLICY
    # The options that were asked for, and what decides whether they apply.
    options: tuple[str, ...] = ()
    place: Place | None = None
    # Set where the answer must learn as the user's own setting does.
    recipe: Recipe | None = None
    # How many of the `world_size` processes really run. Rates and a run's samples are their sum,
    # while a batch size and a test's samples are one rank's.
    ranks: int = 1

    @classmethod
    def resolve(
        cls,
        spec: Spec,
        dtypes: Iterable[str],
        dataset_size: int | None = None,
        observed_size: int | None = None,
        **rest: Any,
    ) -> Question:
        """`observed_size` is the batch size of the user's own loader, and `rest` are the fields
        that come from the device and the job."""
        variants = tuple(map(Variant, dtypes))
        usual = Variant("fp32") if Variant("fp32") in variants else variants[0]
        stated = spec.baseline.batch_size
        source: BaselineSource = "observed" if observed_size else "assumed"
        size = stated or observed_size or POLICY.assumed_batch_size
        sizes = Sizes.allowed(spec, dataset_size)
        if (recipe := rest.get("recipe")) and not spec.limits.effective_batch_size:
            sizes = sizes.around(size, recipe.accumulation if recipe.can_accumulate else None)
        return cls(
            objective=spec._objective(has_own_size=bool(observed_size)),
            sampler=spec.sampler,
            seed=spec.seed,
            tolerance=spec.tolerance,
            limits=spec.limits,
            world_size=spec.world_size,
            mode=spec._mode(),
            trains=spec.mode == "train",
            runtime=spec.runtime,
            dataset_size=dataset_size,
            sizes=sizes,
            variants=variants,
            baseline=Point(size, spec.baseline.dtype or usual.dtype),
            has_fixed_size=spec._has_fixed_size(),
            baseline_source="stated" if stated else source,
            options=option_names(spec.options),
            **{"deadline": spec.limits.time, **rest},
        )

    @property
    def memory_target(self) -> float:
        return self.memory_budget * (1 - self.limits.headroom)

    @property
    def knows_baseline(self) -> bool:
        """Whether the baseline is what the user runs today."""
        return self.baseline_source != "assumed"

    @property
    def start(self) -> Point | None:
        """The first point to measure; None for the smallest."""
        size, variant = self.baseline.batch_size, self.baseline.variant
        if self.knows_baseline and self.sizes.low <= size <= self.sizes.high:
            return self.baseline
        # An effective batch shows that tiny ones are not meant.
        if self.knows_baseline or self.limits.effective_batch_size:
            return variant.at(self.sizes.at_most(size) or self.sizes.above(0))
        return None

    @property
    def measured_variants(self) -> tuple[Variant, ...]:
        """The baseline's may be one that is not searched."""
        return tuple(dict.fromkeys((*self.variants, self.baseline.variant)))

    @property
    def option_values(self) -> dict[str, list[list[bool | int]]]:
        """For each option that applies, its runs of values; see `Option.values`."""
        if (place := self.place) is None:
            return {}
        kinds = (OPTIONS[name] for name in self.options)
        return {kind.name: kind.values(place) for kind in kinds if not kind.why_not(place)}

    def allows(self, point: Point) -> bool:
        return point.variant.plain in self.variants and point.batch_size in self.sizes

    def keeps_effective_batch(self, batch_size: int) -> bool:
        ours, own = (n * self.accumulation(n) for n in (batch_size, self.baseline.batch_size))
        return ours == own

    def accumulation(self, batch_size: int) -> int:
        effective = self.limits.effective_batch_size
        if not effective and self.recipe and self.recipe.can_accumulate:
            effective = self.baseline.batch_size * self.recipe.accumulation * self.world_size
        return math.ceil(effective / self.world_size / batch_size) if effective else 1
