"""Finds where a script keeps its batch size, its accumulation and its learning rate."""

from __future__ import annotations

from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_proofs import ScriptProofs
from batchfit._process.settings import finding
from batchfit._process.settings.base import ACCUMULATION, AS_IS, LEARNING_RATE, SIZE, Setting
from batchfit._process.settings.flags import FlagSetting
from batchfit._process.settings.placeholders import Placeholder
from batchfit._process.settings.script_refusals import ambiguous
from batchfit_probe.protocol.job import Job
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import FirstSteps


class ScriptRecipe:
    """A place costs a start to prove. That is spared for a placeholder, and for the only flag with
    the right name, which the trials prove as they go."""

    def __init__(self, script: ScriptLauncher, proofs: ScriptProofs, job: Job) -> None:
        self._script, self._proofs, self._job = script, proofs, job
        self._named = job["model"]["settings"]
        # A mistake in one that names a file shows before the script starts.
        for name in (name for name, reference in self._named.items() if ":" in reference):
            self.named(name)

    def named(self, name: str) -> list[Setting]:
        """The places that `model.settings` gives for it."""
        reference = self._named.get(name, AS_IS)
        return finding.named_by(reference, name, self._script.program)

    def is_left_alone(self, name: str) -> bool:
        return self._named.get(name) == AS_IS

    def likely_size(self) -> Setting | None:
        """Before any step has run."""
        script = self._script
        flags = by_name.batch_candidates(
            map(FlagSetting, script.program.flags), script.program.trains
        )
        own = script.settings.get(SIZE)
        if isinstance(own, Placeholder) and not (own.is_within_a_word and len(flags) == 1):
            return own
        found = [own for own in self.named(SIZE) if own.takes_integer] or flags
        return found[0] if len(found) == 1 else None

    def _size(self, likely: Setting | None, first: FirstSteps | None) -> Setting:
        """`first` are the user's own steps, if they ran."""
        if isinstance(likely, Placeholder):
            return likely
        if named := self.named(SIZE):
            return self._proofs.size([[own for own in named if own.takes_integer]], first)
        groups = finding.for_size(self._script.program, first)
        # A file may override the flag, if it holds the size that was seen.
        in_files = (own for group in groups for own in group if not own.is_argument)
        rivals = by_name.batch_candidates(in_files, self._script.program.trains)
        is_seen = first and likely and likely.value in (*first.lengths, *first.totals)
        seen = likely.value if likely and is_seen else first.batch_size if first else None
        if likely and not any(seen and own.value == seen for own in rivals):
            return likely
        return self._proofs.size(groups, first)

    def find(
        self, likely: Setting | None, first: FirstSteps | None, wants_rate: bool, wants_count: bool
    ) -> None:
        """Adds the size to the script's settings, and the others if they are wanted and found."""
        script, program, proofs = self._script, self._script.program, self._proofs
        is_required = script.is_required(ACCUMULATION)
        rates = self._open(
            LEARNING_RATE, wants_rate, finding.for_rate(program, first.rates if first else ())
        )
        counts = self._open(
            ACCUMULATION, wants_count or is_required, finding.for_accumulation(program)
        )
        if first and first.rates and not rates and self._is_open(LEARNING_RATE, wants_rate):
            rates = list(filter(None, [finding.unwritten_rate(program, max(first.rates))]))
        if not counts and self._is_open(ACCUMULATION, is_required):
            counts = list(filter(None, [finding.unwritten_accumulation(program)]))
        rate, count = _only_flag(rates), _only_flag(counts)
        # A fraction in the place of a whole number could spoil the start that proves the size.
        can_share = first and not rate and all(type(own.value) is float for own in rates)
        proofs.rates = rates if can_share else ()
        script.settings[SIZE] = self._size(likely, first)
        if proofs.has_tried_rates:
            rate, rates = proofs.rate, []
        if first is None:
            rate, count = (own[0] if len(own) == 1 else None for own in (rates, counts))
        elif (rates and not rate) or (counts and not count):
            proven = proofs.recipe([] if rate else rates, [] if count else counts, first)
            rate, count = rate or proven[0], count or proven[1]
        script.settings |= {
            n: own for n, own in ((LEARNING_RATE, rate), (ACCUMULATION, count)) if own
        }
        # Without accumulation, an effective batch can still be kept by keeping the size.
        if is_required and ACCUMULATION not in script.settings and counts[1:]:
            raise ambiguous(ACCUMULATION, counts)
        if LEARNING_RATE in script.settings:
            script.learning_rate = script.own_learning_rate()

    def _is_open(self, name: str, is_wanted: bool) -> bool:
        return is_wanted and name not in self._script.settings and not self.is_left_alone(name)

    def _open(self, name: str, is_wanted: bool, found: list[Setting]) -> list[Setting]:
        if not self._is_open(name, is_wanted):
            return []
        return [own for own in self.named(name) if type(own.value) in (int, float)] or found


def _only_flag(places: list[Setting]) -> Setting | None:
    return places[0] if len(places) == 1 and isinstance(places[0], FlagSetting) else None
