"""The lines of a snippet that give the user's data the recommended batch size."""

from __future__ import annotations

from typing import NamedTuple

from batchfit._records.recommendation import Recommendation
from batchfit._records.report import ReportRecord

_LOADER = "torch.utils.data.DataLoader"


class Lines(NamedTuple):
    """Code, and the user's names that it needs."""

    needs: list[str]
    code: list[str]


def is_own_data(report: ReportRecord) -> bool:
    """Whether the batches that were measured came from the user's code, and so have its form."""
    dataset = report.spec.dataset
    return bool(dataset.batch) or (dataset.source or "").startswith(("python:", "live:"))


def _form(report: ReportRecord) -> str | None:
    return report.workload.data_form if report.workload and is_own_data(report) else None


def _made_batches(name: str, report: ReportRecord, best: Recommendation) -> Lines:
    args = report.spec.dataset.args
    call = f"make_batch({best.batch_size}{f', **{dict(args)!r}' if args else ''})"
    return Lines(["make_batch()"], [f"{name} = ({call} for _ in range(100))  # your steps"])


def torch_loader(report: ReportRecord, best: Recommendation) -> Lines:
    """Makes `loader`. One of the user's own keeps its collate function and its sampler."""
    if report.spec.dataset.batch:
        return _made_batches("loader", report, best)
    form, size = _form(report), f"batch_size={best.batch_size}"
    shuffle = ["shuffle=True"] if report.spec.mode == "train" and form != "stream" else []
    if form in ("dataset", "stream") or not is_own_data(report):
        options = ", ".join([size, *shuffle, *_reading(best)])
        return Lines(["dataset"], [f"loader = {_LOADER}(dataset, {options})"])
    needs, before = ["loader"], []
    if form == "batch_sampler":
        before = [f"loader.batch_sampler.batch_size = {best.batch_size}"]
        batching = ["batch_sampler=loader.batch_sampler"]
    elif form == "fixed_sampler":
        needs.append("make_batch_sampler(batch_size)")
        batching = [f"batch_sampler=make_batch_sampler({best.batch_size})"]
    else:
        batching = [size, "drop_last=loader.drop_last"]
        batching += ["sampler=loader.sampler"] if form == "loader" else []
    if form is None:
        # The first release did not record what the source gave.
        needs = ["dataset (or DataLoader)"]
        before = [
            f"loader = dataset if isinstance(dataset, {_LOADER}) else {_LOADER}(dataset)",
            "is_stream = isinstance(loader.dataset, torch.utils.data.IterableDataset)",
            "sampler = None if is_stream else loader.sampler",
        ]
        batching.append("sampler=sampler")
        if shuffle:
            before.append("if loader is not dataset and not is_stream:")
            before.append("    sampler = torch.utils.data.RandomSampler(dataset)")
    reading = _reading(best) if best.loader else ["num_workers=loader.num_workers"]
    kept = [f"{name}=loader.{name}" for name in ("collate_fn", "worker_init_fn")]
    arguments = [f"    {part}," for part in ("loader.dataset", *batching, *kept, *reading)]
    return Lines(needs, [*before, f"loader = {_LOADER}(", *arguments, ")"])


def _reading(best: Recommendation) -> list[str]:
    options = []
    if (loader := best.loader) and loader.workers:
        options += [f"num_workers={loader.workers}", "persistent_workers=True"]
        options += [f"prefetch_factor={loader.prefetch}"] if loader.prefetch else []
    return options + (["pin_memory=True"] if loader and loader.pin_memory else [])


def keras_batches(report: ReportRecord, best: Recommendation) -> Lines:
    """Makes `batches`."""
    if report.spec.dataset.batch:
        return _made_batches("batches", report, best)
    form, size = _form(report), best.batch_size
    varies = bool(report.workload and report.workload.samples_vary_in_size)
    if form == "batches":
        check = f"len(tf.nest.flatten(dataset[0])[0]) == {size}"
        advice = f"construct your dataset with a batch size of {size}"
        code = [f"dataset.batch_size = {size}", f'assert {check}, "{advice}"', "batches = dataset"]
        return Lines(["dataset"], code)
    if form == "packed_pipeline" or (varies and form in ("batched_pipeline", "dataset")):
        # Batches that are taken apart keep the padding of their old size.
        return Lines(["make_dataset(batch_size)"], [f"batches = make_dataset({size})"])
    slices = "tf.data.Dataset.from_tensor_slices"
    shuffle = ".shuffle(10_000)" if report.spec.mode == "train" else ""
    finish = f"{'padded_' if varies else ''}batch({size}).prefetch(tf.data.AUTOTUNE)"
    if form == "batched_pipeline":
        note = f"# Better still, put {size} in your pipeline's own batch()."
        return Lines(["dataset"], [note, f"batches = dataset.unbatch().{finish}"])
    if form == "pipeline":
        return Lines(["unbatched dataset"], [f"batches = dataset.{finish}"])
    if form == "dataset":
        stacked = "tf.nest.map_structure(lambda *parts: tf.stack(parts), *samples)"
        rows = [
            "samples = [dataset[n] for n in range(len(dataset))]",
            f"rows = {slices}({stacked})",
        ]
        return Lines(["dataset"], [*rows, f"batches = rows{shuffle}.{finish}"])
    if form == "arrays":
        return Lines(["dataset (arrays)"], [f"batches = {slices}(dataset){shuffle}.{finish}"])
    rows = [f"rows = dataset if isinstance(dataset, tf.data.Dataset) else {slices}(dataset)"]
    return Lines(["unbatched dataset (or arrays)"], [*rows, f"batches = rows.{finish}"])
