"""The lines of a PyTorch snippet that move a batch and call the model on it."""

from __future__ import annotations

import re
from typing import NamedTuple

from batchfit._records.report import ReportRecord
from batchfit._render.snippet_code import expression, model_call
from batchfit._render.snippet_data import is_own_data

_SPLIT = '''
def split(batch):
    """Inputs by position, inputs by name, and targets. Put your own call in its place."""
    if hasattr(batch, "keys"):
        names = dict(batch)
        key = next((n for n in ("labels", "label", "targets", "target", "y") if n in names), None)
        batch = names, names.pop(key, None)
    parts = batch if isinstance(batch, (list, tuple)) else [batch]
    *inputs, targets = parts if len(parts) > 1 else (*parts, None)
    if hasattr(inputs[0], "keys"):
        return [], inputs[0], targets
    return inputs[0] if isinstance(inputs[0], (list, tuple)) else inputs, {}, targets
'''
_MOVE = """
def to_device(part):
    if torch.is_tensor(part):
        return part.to({place})
    if hasattr(part, "_fields"):
        return type(part)(*map(to_device, part))
    if isinstance(part, (list, tuple)):
        return [to_device(item) for item in part]
    if isinstance(part, dict) or hasattr(part, "items"):
        for key, item in (part := copy.copy(part)).items():
            part[key] = to_device(item)
"""
_MOVE_OBJECT = """\
    elif hasattr(part, "__dict__"):
        for name, item in vars(part := copy.copy(part)).items():
            vars(part)[name] = to_device(item)
"""


class ForwardCode(NamedTuple):
    """The user's names that it needs, what comes before the loop, and the lines within it."""

    needs: list[str]
    imports: list[str]
    helpers: list[str]
    lines: list[str]


def mover(report: ReportRecord, device: str, cast: str | None) -> str | None:
    """Defines `to_device`, if a batch must be moved or cast."""
    if device == "cpu" and not cast:
        return None
    place = f'"{device}"' + (f", {cast} if part.is_floating_point() else None" if cast else "")
    step = report.workload and report.workload.step
    has_objects = not step or step.batch == "object" or "." in "".join(step.arguments)
    return _MOVE.format(place=place) + _MOVE_OBJECT * has_objects + "    return part\n"


def forward(report: ReportRecord) -> ForwardCode:
    """Lines that make `output`, or in training `loss`, from `batch`."""
    is_training, step = report.spec.mode == "train", report.workload and report.workload.step
    # The record of batches that batchfit made says nothing of the user's, unless they have names.
    step = step if step and (is_own_data(report) or step.batch == "mapping") else None
    call, loss = step and model_call(step), step and expression(step.loss_code)
    if is_training and (loss == "loss_fn(model, batch)" or (":" in report.spec.loss and not loss)):
        return ForwardCode(["loss_fn(model, batch)"], [], [], ["loss = loss_fn(model, batch)"])
    if is_training and step and step.runner == "lightning":
        return ForwardCode(["loss_fn(model, batch)"], [], [], ["loss = loss_fn(model, batch)"])
    lines, helpers = [f"output = {call}"], []
    if not call:
        lines = ["inputs, named, targets = split(batch)", "output = model(*inputs, **named)"]
        helpers = [_SPLIT]
    if not is_training:
        return ForwardCode([], [], helpers, lines)
    if not (call and loss):
        targets = expression(step.targets) if call and step else "targets"
        lines.append(f"loss = loss_fn(output, {targets})")
        return ForwardCode(["loss_fn(output, targets)"], [], helpers, lines)
    imports = ["import torch.nn.functional as F"] if re.search(r"\bF\.", loss) else []
    return ForwardCode(
        (["criterion"] if "criterion" in loss else []), imports, [], [*lines, f"loss = {loss}"]
    )
