"""A report's warnings for someone in a hurry: merged by cause, and ranked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from batchfit._records.base import Message


class _Cause(NamedTuple):
    """Warnings that the first code explains. `doubt` says how it undermines the answer."""

    codes: str
    doubt: str | None = None


# The gravest first; other warnings follow these.
_CAUSES = (
    _Cause("gpu_unusable", "this machine's GPU was not used"),
    _Cause("code_changed", "the code changed while it was measured"),
    _Cause("memory_leak", "memory grows with each step"),
    _Cause("memory_unknown", "memory could not be measured"),
    _Cause("samples_look_batched", "samples may have been miscounted"),
    _Cause("batch_axis", "the batch may be on the wrong axis"),
    _Cause("targets_unused unused_parameters", "the step ran without its targets"),
    _Cause("unused_parameters", "part of the model was not trained"),
    _Cause("learning_start_varies", "the runs did not start alike"),
    _Cause("learning_brief", "the runs held few updates"),
    _Cause("learning_training_loss", "the later losses were on samples that had been learnt from"),
    _Cause("unconfirmed time_limit few_latency_calls", "it is not confirmed by a longer run"),
    _Cause("time_limit few_latency_calls", "the time ran out with more to try"),
    _Cause("device_busy noisy", "other processes were using the device"),
    _Cause("noisy", "timings varied widely"),
    _Cause("files_unprotected"),
    _Cause("run_not_covered", "a part of the run was not seen, which holds the size back"),
    _Cause("eval_too_large eval_results"),
    _Cause("partial_scan"),
    _Cause("upload_stopped hosts_reached"),
    _Cause("recipe_change few_updates"),
    _Cause("loader_failed input_not_measured"),
    _Cause("fell_back ceiling"),
    _Cause("last_batch_of_one size_failed batch_of_one"),
    _Cause("dtype_failed random_weights"),
)
_MINOR = ("batch_of_one", "dtype_slow", "native_failed", "numerics_partial", "random_weights")


class Notes(NamedTuple):
    """What undermines the answer, and one warning for each cause that is not minor."""

    doubts: list[str]
    warnings: list[Message]


def ranked(warnings: Sequence[Message]) -> Notes:
    notes, left = Notes([], []), list(warnings)
    for cause in _CAUSES:
        codes = cause.codes.split()
        own = [warning for code in codes for warning in left if warning.code == code]
        if own and own[0].code == codes[0]:
            left = [warning for warning in left if warning not in own]
            notes.warnings.append(own[0])
            notes.doubts.extend(filter(None, [cause.doubt]))
    notes.warnings.extend(warning for warning in left if warning.code not in _MINOR)
    return notes
