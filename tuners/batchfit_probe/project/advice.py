"""The next step that ends each error of the user's code."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator

from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Failure

# By the error's words, the first match: what to do about synthetic data, and about the user's own.
_FOR_BATCHES = (
    (
        r"index out of range in self|Target -?\d+ is out of bounds|is not in \[0,",
        "Lower `high` in `dataset.inputs`, or `dataset.classes`, to what the model has.",
        "An id or a class in the data is beyond what the model has; check `model.args`.",
    ),
    (
        r"NoneType|None values",
        "If it needs targets, set `dataset.classes`; for another form, write `dataset.batch`.",
        "Check that the batch holds all that the step reads.",
    ),
    (
        r"scalar type|same dtype|[Ii]nput type|Found dtype",
        "Set the `dtype` that the model takes in `dataset.inputs`, such as int64 for ids.",
        "Convert the data to the types that the model takes.",
    ),
    (
        r"(?i)shape|size|dimension|channels|\dD\b",
        "Give `dataset.inputs` the shape of one sample, without the batch dimension; "
        "`dataset.target_shape` does the same for targets.",
        "Check that a sample has the shape that the model takes.",
    ),
)
_OTHER_GPU = r"(?i)invalid device (ordinal|id)|device_count\(\) is 1|But your machine only has"


@contextlib.contextmanager
def advising(next_step: Callable[[str], str]) -> Iterator[None]:
    """Ends the message of an error inside with what `next_step` makes of that message."""
    try:
        yield
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        failure = classify(error)
        if failure.status == "error":
            failure.message += f"\n\n{for_any_code(error) or next_step(failure.message)}"
            frames = re.findall(r'(?m)^  File "(.*)", line', failure.traceback or "")
            if all("batchfit_probe" in file for file in frames):
                failure.traceback = None  # the call itself was wrong, and our frames say nothing
        raise failure from None


def for_import(message: str) -> str:
    return "Importing the file must only define things; put the rest under a __main__ guard."


def for_building(message: str, key: str = "model.args") -> str:
    if re.search(r"missing \d+ required|unexpected keyword", message):
        return f"Give the factory its arguments, by name, in {key}."
    return f"Check that the factory runs by itself with these {key}."


def for_batch(message: str, job: Job) -> str | None:
    """None where the error says nothing about the batch."""
    is_own = job["dataset"]["source"] or job["dataset"]["batch"]
    found = (fixes[bool(is_own)] for words, *fixes in _FOR_BATCHES if re.search(words, message))
    return next(found, None)


def for_any_code(error: BaseException) -> str | None:
    if re.search(_OTHER_GPU, str(error)):
        return (
            "A trial sees one GPU, as number 0. Let the code use `cuda` without a number, and "
            "choose the GPU with --device cuda:N."
        )
    if isinstance(error, SyntaxError):
        return f"Correct line {error.lineno} of {error.filename}."
    if isinstance(error, SystemExit):
        return (
            "The code ended the process itself, as argparse does when it lacks an argument. Keep "
            "that under a __main__ guard, and pass the factory its values in `model.args`."
        )
    if isinstance(error, ImportError):
        return "Install it, or set `interpreter` to the Python that has it."
    if isinstance(error, FileNotFoundError):
        return "Relative paths start at `root`; set it to the folder that you run your code in."
    return None
