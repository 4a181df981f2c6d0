"""The trials of a variant with options, which is searched more sparingly than a plain one."""

from __future__ import annotations

from batchfit._records.trial import NO_ROOM, Trial
from batchfit._search.bench import Variant
from batchfit._search.policy import SearchPolicy
from batchfit._search.question import Question
from batchfit._search.variant_history import LONG, VariantHistory
from batchfit._search.whole_runs import LaterMemory


class OptionHistory(VariantHistory):
    """An option is the likely cause of any failure that is not for memory."""

    def __init__(
        self,
        trials: list[Trial],
        question: Question,
        floor: int,
        later: LaterMemory,
        variant: Variant,
        plain: VariantHistory | None,
    ) -> None:
        """`plain` is the history of the same dtype."""
        self._variant, self._plain = variant, plain
        # The plain variant has looked there.
        self.looks_below = not (variant.compiles or variant.saves_memory)
        super().__init__(trials, question, floor, later)

    def is_doubtful(self, failed: Trial) -> bool:
        return False

    def uses_attempt(self, confirmation: Trial) -> bool:
        """Options that fail their confirmations leave the plain variants all of theirs."""
        return confirmation.status in ("ok", *NO_ROOM, "interrupted")

    def size_to_retry(self, lowest: float) -> int | None:
        is_size = all(trial.status in NO_ROOM for trial in self.failures)
        return super().size_to_retry(lowest) if is_size else None

    def failures_to_report(self, answer: Variant) -> list[Trial]:
        """What came of the options that are not in the answer is in its `option_results`."""
        return self.failures if self._variant == answer else []

    def _limits(self, policy: SearchPolicy) -> tuple[int, float, int]:
        visits, price, horizon = super()._limits(policy)
        if self._variant.compiles:
            visits, price = 1, policy.compile_price_factor
        if self._variant.saves_memory:
            horizon *= policy.saved_memory_factor
        return visits, price, horizon

    def _rules_out_all(self, failed: Trial) -> bool:
        """An option that fails a long run for another reason than size is not worth the risk."""
        return failed.purpose in LONG and failed.status not in NO_ROOM

    def _memory_readings(self) -> dict[int, float]:
        """Options change little of the fixed part, so one reading tells what a sample costs."""
        memory = super()._memory_readings()
        known = self._plain._memory_readings() if self._plain else {}
        if memory and known and min(known) < min(memory):
            memory[min(known)] = min(known[min(known)], *memory.values())
        return memory
