"""Which dtypes are searched for a script, and why the others are left out."""

from __future__ import annotations

from collections.abc import Sequence

from batchfit._descriptor.spec import Spec
from batchfit._process import devices
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_survey import UNSEEN, ScriptSurvey
from batchfit._process.rewrites.precision import MIXED, MixedPrecision
from batchfit._process.settings.base import AS_IS, DTYPE, Invocation, Setting, Unwritable
from batchfit_probe.protocol.messages import DeviceInfo


class ScriptDtypes:
    """If any can be written, the precision gets a place among the script's `settings`."""

    def __init__(self, script: ScriptLauncher, survey: ScriptSurvey) -> None:
        self._script, self._own, self._recipe = script, survey.own, survey.recipe
        # Why one cannot be written, as a clause.
        self.left_out: dict[str, str] = {}

    def keys(self, spec: Spec, device: DeviceInfo, searches: bool) -> dict[str, object]:
        """The descriptor's `dtypes` and `baseline.dtype`. Without a placeholder, `as-is` is the
        script as it is written."""
        own, dtypes = self._own.dtype, devices.choose_dtypes(spec, device)
        if self._script.is_placeholder(DTYPE):
            plain = [dtype for dtype in dtypes if dtype in ("fp32", *MIXED)]
            chosen = plain if spec.dtypes == "auto" else dtypes
            return {"dtypes": chosen, "baseline.dtype": spec.baseline.dtype or own}
        own = "fp32" if own == "tf32" else own
        if spec.dtypes == "auto":
            is_open = own in ("fp32", None) and self._script.trains and searches
            is_open = is_open and not self._recipe.is_left_alone(DTYPE)
            dtypes = (AS_IS, *(dtype for dtype in _worth_starts(dtypes, device) if is_open))
        setting = MixedPrecision(self._script.program, device.kind, self._recipe.named(DTYPE))
        setting.value = own
        asked = dict.fromkeys(filter(None, (*dtypes, spec.baseline.dtype)))
        usable = [d for d in asked if d in (AS_IS, own) or self._can_write(setting, d)]
        if {*usable} - {AS_IS, own}:
            self._script.settings[DTYPE] = setting
        stated = spec.baseline.dtype if spec.baseline.dtype in usable else None
        baseline = stated or (own if own in usable and AS_IS not in usable else AS_IS)
        return {"dtypes": [d for d in dtypes if d in usable] or [AS_IS], "baseline.dtype": baseline}

    def _can_write(self, setting: Setting, dtype: str) -> bool:
        try:
            if self._own.dtype not in ("fp32", "tf32"):
                raise Unwritable(f"it runs in {self._own.dtype}" if self._own.dtype else UNSEEN)
            if not self._script.trains:
                raise Unwritable("it would change what an inference script computes and saves")
            setting.change(Invocation(self._script.program.argv), dtype)
        except Unwritable as error:
            self.left_out[dtype] = str(error)
        return dtype not in self.left_out


def _worth_starts(dtypes: Sequence[str], device: DeviceInfo) -> list[str]:
    """A GPU with hardware for both runs them equally fast, and bf16 needs no loss scaling."""
    mixed = [dtype for dtype in dtypes if dtype in MIXED]
    native = [dtype for dtype in MIXED if dtype in mixed and device.dtypes[dtype] == "native"]
    is_known = device.kind != "cpu" and device.dtypes.get("bf16") != "unknown"
    return native[:1] if is_known else mixed
