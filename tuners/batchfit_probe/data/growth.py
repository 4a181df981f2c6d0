"""Checks that a batch really holds more when more samples are asked for."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from batchfit_probe.data.structures import count_values, flatten, mapped, parts_of, shapes
from batchfit_probe.protocol.messages import Failure, refusal

_OWN_FUNCTION = "use `dataset.batch` with a function that makes a batch of a given size"


def require_collate_grows(
    collate: Callable[[list[Any]], Any], read: Callable[[int], list[Any]], size: int
) -> None:
    """`read` gives so many samples, or all that there are."""

    def values(samples: Sequence[Any], count: int) -> int:
        # In new containers, since a collate function may change those that it gets.
        chosen = itertools.islice(itertools.cycle(samples), count)
        return count_values(collate([mapped(sample, lambda leaf: leaf) for sample in chosen]))

    def is_stuck(samples: Sequence[Any]) -> bool:
        # Padding to a multiple makes a batch grow in steps, so look well beyond this size.
        others = (
            ([size - 1] if size > 1 else []) + [2 * size] + [n for n in (64, 1024) if n > 2 * size]
        )
        found = values(samples, size)
        return found > 1 and all(values(samples, other) == found for other in others)

    try:
        # Copies of one sample are quick to get, but a collate function may merge them.
        if not (is_stuck(read(1)) and is_stuck(samples := read(2 * size + 8))):
            return
        has_grown = values(samples, 1) != values(samples, size)
    except Exception:  # it may insist on an even size, say; the real batch shows any real fault
        return
    if has_grown:
        raise Failure("size_limit", f"collate_fn keeps fewer than the {size} samples that it gets")
    found = f"the DataLoader's collate_fn makes the same batch of 1 sample as of {2 * size}"
    raise refusal("bad_dataset", f"{found}, so batch_size changes nothing; {_OWN_FUNCTION}")


def require_function_grows(make: Callable[[int], Any], batch: Any, size: int) -> None:
    """`batch` is what `make` gave for `size`."""
    rows = [shape[0] for shape in shapes(batch) if shape]
    if size in _list_lengths(batch) or (size in rows and size > 1) or set(rows) <= {size}:
        return
    sides, twice = _sides(batch), _sides(larger := make(2 * size))
    if any(a and a % size == 0 and b == 2 * a for a, b in zip(sides, twice, strict=False)):
        return
    if set(rows) != {1} and rows == [shape[0] for shape in shapes(larger) if shape]:
        most = max(set(rows) - {1}, key=rows.count)
        found = f"`dataset.batch` gave {most} samples when asked for {size}"
        if most < size:
            raise Failure("size_limit", found)
        raise refusal("bad_dataset", f"{found}; make it use its first argument, the batch size")
    # Samples that are joined end to end have no axis of their own.
    few = max(1, size // 4)
    small, large = (sum(count_values(make(n)) for _ in range(4)) for n in (few, max(size, 16)))
    if large < 1.5 * small:
        found = f"`dataset.batch` makes no more for {max(size, 16)} samples than for {few}"
        raise refusal("bad_dataset", f"{found}; make it use its first argument, the batch size")


def rows_within(samples: Sequence[Any]) -> int | None:
    """How many rows each of these has, if they look like finished batches of inputs and labels."""
    found = shapes(samples[0]) if samples else []
    if len(found) < 2 or not all(found) or len(found) < len(flatten(samples[0])):
        return None
    is_alike = all(shapes(sample) == found for sample in samples)
    has_labels = len(found[-1]) < len(found[0]) and len({shape[0] for shape in found}) == 1
    return found[0][0] if is_alike and has_labels and (found[0][0] or 0) > 1 else None


def batched_notes(samples: Sequence[Any]) -> dict[str, str]:
    """A warning by its code, if these look like batches; point clouds with labels do too."""
    if not (rows := rows_within(samples)):
        return {}
    return {
        "samples_look_batched": f"Each item of the dataset has shapes {shapes(samples[0])}, and "
        f"was counted as one sample. If it is a batch of {rows}, return single samples instead."
    }


def require_single_samples(samples: Sequence[Any], if_samples: str) -> None:
    """For a stream that nothing batches, which its user may well loop over as it is."""
    if rows := rows_within(samples):
        raise refusal(
            "bad_dataset",
            f"the stream seems to yield finished batches of {rows} ({shapes(samples[0])}), which "
            f"cannot be resized; yield single samples, or {_OWN_FUNCTION}. If each item is one "
            f"sample, {if_samples}",
        )


def _sides(batch: Any) -> list[int]:
    return [side for shape in shapes(batch) for side in shape]


def _list_lengths(value: Any, is_nested: bool = False) -> Iterator[int]:
    """Of lists with an entry for each sample; a short list at the top is inputs and targets."""
    if isinstance(value, list | tuple) and (is_nested or len(value) > 3):
        yield len(value)
    for part in parts_of(value) or ():
        yield from _list_lengths(part, is_nested=True)
