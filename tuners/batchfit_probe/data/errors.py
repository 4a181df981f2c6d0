"""Says which file a sample could not be read from."""

from __future__ import annotations

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator

from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure


@contextlib.contextmanager
def as_data_errors(
    batch_size: int | None = None, read_again: Callable[[], object] | None = None
) -> Iterator[None]:
    """A sample that cannot be read or collated must end the job, not pass for a size limit.

    A worker's error has lost its frames, so `read_again` reads the same samples in this process.
    """
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        failure = classify(error)
        if failure.status != "error":
            raise failure from None
        if file := _file_of(error) or (read_again and _file_that_fails(read_again)):
            cause = failure.message.splitlines()[-1]
            message = f"{file} could not be read ({cause}); repair or remove it"
            failure.code, failure.message = "bad_dataset", message
        elif batch_size != 1:
            failure.code = "bad_dataset"
            failure.message = f"a batch could not be read: {failure.message}"
        raise failure from None


def _file_that_fails(read: Callable[[], object]) -> str | None:
    try:
        read()
    except Exception as error:
        return _file_of(error)
    return None


def _file_of(error: Exception) -> str | None:
    """Decoders seldom name their file, but the code that called them has its path at hand."""
    if isinstance(error, OSError) and error.filename:
        return str(error.filename)
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_code.co_name == "<module>":
            continue
        for value in frame.f_locals.values():
            path = getattr(value, "filename", None) if hasattr(type(value), "getbands") else value
            if isinstance(path, str | os.PathLike) and os.path.isfile(path):  # noqa: PTH113
                return str(path)
    return None
