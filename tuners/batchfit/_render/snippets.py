"""A recommendation as code for the tools that people train and serve with."""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Callable
from functools import partial

from batchfit._descriptor.names import DTYPES, MASKS, parse_choice
from batchfit._errors import BatchfitError
from batchfit._records.base import Record
from batchfit._records.recommendation import Recommendation
from batchfit._records.report import ReportRecord
from batchfit._render import snippet_learning_rate
from batchfit._render.snippet_changes import as_comments, counts_reminder
from batchfit._render.snippet_data import keras_batches, torch_loader
from batchfit._render.snippet_generation import (
    Lines,
    generate_lines,
    pipeline_lines,
)
from batchfit._render.snippet_options import option_lines, uses_compiler
from batchfit._render.snippet_step import forward, mover
from batchfit._render.snippet_trainer import LIGHTNING_PRECISIONS, trainer_lines, trainer_target
from batchfit._render.views import view_of
from batchfit_probe.numerics.precision import PRECISIONS

_TORCH_DTYPES = {"fp16": "torch.float16", "bf16": "torch.bfloat16", "fp64": "torch.float64"}
# Trainer's default is a fused AdamW. Its weight decay is 0, so its AdamW is Adam too.
_TRAINER_OPTIMIZERS = {
    "adamw": {"optim": "adamw_torch"},
    "adam": {"optim": "adamw_torch"},
    "sgd": {"optim": "sgd", "optim_args": "momentum=0.9"},
}
_INCONCLUSIVE = (
    "# INCONCLUSIVE: this is only the best setting so far, and may be slower than yours.\n"
    "# Tune for longer before you use it."
)
_PATCHED = (
    "# This is a general loop, without the changes to your own files.\n"
    "# The answer that was measured is the patch, which `batchfit apply` applies."
)
_LATE = "run this before torch first uses a GPU"
_CHECKPOINTING = """\
hub_model = next(m for m in model.modules() if hasattr(m, "gradient_checkpointing_enable"))
hub_model.gradient_checkpointing_enable()"""
_CONVERSION = """
def with_policy(config):
    if not isinstance(config, dict):
        return config
    config = {{key: with_policy(value) for key, value in config.items()}}
    is_layer = "trainable" in config and "float" in str(config.get("dtype"))
    return {{**config, "dtype": "{policy}"}} if is_layer else config

def convert(layer):  # a saved model ignores the global policy
    if isinstance(layer, tf.keras.Model):
        return tf.keras.models.clone_model(layer, clone_function=convert)
    if not isinstance(layer, tf.keras.layers.Layer) or isinstance(layer, tf.keras.layers.Lambda):
        return layer
    return type(layer).from_config(with_policy(layer.get_config()))

weights, model = model.get_weights(), convert(model)
model.set_weights(weights)
for layer in model._flatten_layers():
    if hasattr(layer, "finalize_state"):  # Normalization reads its weights here
        layer.finalize_state()"""
_ALIASES = {"pytorch": "torch", "hf": "transformers", "huggingface": "transformers"}


class Snippet(Record):
    """Code that applies a recommendation with one tool."""

    target: str
    """`torch`, `lightning`, `transformers`, `keras`, `generate` or `pipeline`."""
    code: str
    """Python, whose first comment says what it needs from you."""


def parse_target(target: str) -> str:
    try:
        return parse_choice(_ALIASES.get(target.lower(), target), TARGETS)
    except ValueError as error:
        raise BatchfitError(f"snippet: {error}") from None


def snippet(report: ReportRecord, target: str | None) -> str:
    if not (target := target or next(iter(targets_for(report)), None)):
        raise BatchfitError("there is no snippet for this framework; read report.recommendation")
    target = parse_target(target)
    if report.recommendation is None:
        raise BatchfitError("this report has no recommendation, so there is no snippet")
    best = report.recommendation
    # A published report is a stranger's text, and a snippet is code to be pasted.
    if best.dtype not in DTYPES or not re.fullmatch(r"[a-z]+(:\d+)?", best.device):
        raise BatchfitError("this report's dtype or device is unknown, so there is no snippet")
    if target not in view_of(report.spec).targets:
        fix = f"use {' or '.join(targets_for(report))}"
        raise BatchfitError(f"there is no {target} snippet for mode: {report.spec.mode}; {fix}")
    write = {**TARGETS, trainer_target(report) or "": _own_trainer}[target]
    lines = [_when(best.verdict == "inconclusive", _INCONCLUSIVE), _when(best.patch, _PATCHED)]
    lines += [*write(report, best), counts_reminder(best), *as_comments(best)]
    return "".join(f"{line}\n" for line in lines if line is not None)


def all_snippets(report: ReportRecord) -> list[Snippet]:
    found = []
    for target in targets_for(report):
        with contextlib.suppress(BatchfitError):
            found.append(Snippet(target=target, code=snippet(report, target)))
    return found


def targets_for(report: ReportRecord) -> list[str]:
    """The targets that suit the report's model, the likeliest first."""
    if (framework := report.environment.framework if report.environment else "torch") != "torch":
        return ["keras"] if framework == "tensorflow" else []
    if own := trainer_target(report):
        return [own]
    return view_of(report.spec).torch_targets(report)


def _when(condition: object, line: str) -> str | None:
    return line if condition else None


def _cast(best: Recommendation) -> str | None:
    is_cast = best.dtype.endswith("-true") or best.dtype == "fp64"
    return _TORCH_DTYPES[best.dtype.removesuffix("-true")] if is_cast else None


def _weights(best: Recommendation) -> str | None:
    """A checkpoint may load in half precision, and mixed precision needs float32 weights."""
    return None if best.dtype == "as-is" else _cast(best) or "torch.float32"


def _tf32(best: Recommendation) -> str | None:
    if best.dtype != "tf32":
        return None
    if best.device.startswith("xpu"):
        return "torch.backends.mkldnn.allow_tf32 = True"
    return 'torch.set_float32_matmul_precision("high")'


def _checkpoints(report: ReportRecord) -> bool:
    """A factory of the user's own that takes this argument acts on it itself."""
    model = report.spec.model
    applies = report.spec.mode == "train" and model.source.startswith("hf:")
    return applies and bool(model.args.get("gradient_checkpointing"))


def _only_gpu(kind: str, index: str) -> str:
    """A GPU's number counts within the mask that the job inherited."""
    unset = f'"{index}"'
    if kind == "rocm":
        unset = f'os.environ.get("{MASKS["cuda"]}", {unset})'
    return (
        "import os\n\n"
        "# Trainer starts at the first GPU that it sees, and spreads over them all.\n"
        f'gpus = os.environ.get("{MASKS[kind]}", {unset}).split(",")\n'
        f'os.environ["{MASKS[kind]}"] = gpus[{index}] if len(gpus) > 1 else gpus[0]\n'
    )


def _is_own_model(report: ReportRecord) -> bool:
    """Its layers keep the modes that the user set; a library's model may come in `eval`."""
    return report.spec.model.source.startswith(("python:", "live:"))


def _needs(*names: str) -> str:
    return f"# Needs your {', '.join(names)}."


def _torch(report: ReportRecord, best: Recommendation) -> list[str | None]:
    device = best.device.replace("rocm", "cuda")
    kind, steps = device.partition(":")[0], best.accumulation_steps
    is_training, is_scaled = report.spec.mode == "train", best.dtype == "fp16"
    place = ", ".join(filter(None, (f'"{device}"', _weights(best))))
    own = report.workload and best.dtype == "as-is" and report.workload.own_dtype
    cast = _cast(best) or _TORCH_DTYPES.get((own or "").removesuffix("-true"))
    data, call, move = torch_loader(report, best), forward(report), mover(report, device, cast)
    contexts = [] if is_training else ["torch.inference_mode()"]
    if best.dtype in ("fp16", "bf16"):
        contexts.append(f'torch.autocast("{kind}", {_TORCH_DTYPES[best.dtype]})')
    lines = [
        _needs("model", *data.needs, *call.needs, *(["optimizer"] if is_training else [])),
        _when(move, "import copy\n"),
        "import torch",
        *call.imports,
        *call.helpers,
        move or _when(not call.helpers, ""),
        _tf32(best),
        f"model = model.to({place}){'' if is_training else '.eval()'}",
        _when(_checkpoints(report), _CHECKPOINTING),
        _when(is_training and not _is_own_model(report), "model.train()"),
        *option_lines(best, "torch", report.spec.compile),
        *data.code,
        *snippet_learning_rate.torch_lines(best),
        _when(is_training and is_scaled, f'scaler = torch.amp.GradScaler("{kind}")'),
        "for step, batch in enumerate(loader, 1):" if steps > 1 else "for batch in loader:",
        _when(move, "    batch = to_device(batch)"),
        _when(contexts, f"    with {', '.join(contexts)}:"),
        *(f"{'    ' * (1 + bool(contexts))}{line}" for line in call.lines),
        _when(is_training and steps > 1, f"    loss = loss / {steps}"),
    ]
    if not is_training:
        return lines
    update = ["scaler.step(optimizer)", "scaler.update()"] if is_scaled else ["optimizer.step()"]
    update += ["warmup.step()"] if snippet_learning_rate.warmup_steps(best) else []
    return [
        *lines,
        f"    {'scaler.scale(loss)' if is_scaled else 'loss'}.backward()",
        _when(steps > 1, f"    if step % {steps} == 0:"),
        *(f"{'    ' * (1 + (steps > 1))}{line}" for line in (*update, "optimizer.zero_grad()")),
    ]


def _lightning(report: ReportRecord, best: Recommendation) -> list[str | None]:
    kind, _, index = best.device.replace("rocm", "cuda").partition(":")
    world = report.spec.world_size
    precision = LIGHTNING_PRECISIONS.get(best.dtype, "32-true")
    if kind not in ("cpu", "cuda", "mps"):
        raise BatchfitError(f"Lightning has no {kind} accelerator; use the torch snippet")
    if (kind, best.dtype) == ("cpu", "fp16"):
        raise BatchfitError("Lightning has no mixed fp16 on a CPU; tune without that dtype")
    data = torch_loader(report, best)
    return [
        _needs("model (a LightningModule)", *data.needs),
        "import lightning",
        "import torch",
        "",
        _tf32(best),
        _when(_weights(best), f"model = model.to({_weights(best)})"),
        _when(_checkpoints(report), _CHECKPOINTING),
        *option_lines(best, "lightning", report.spec.compile),
        *data.code,
        *snippet_learning_rate.lightning_lines(best),
        "trainer = lightning.Trainer(",
        f'    accelerator="{kind}",',
        f"    devices={f'[{index}]' if index and world == 1 else world},",
        f'    precision="{precision}",',
        _when(
            best.accumulation_steps > 1, f"    accumulate_grad_batches={best.accumulation_steps},"
        ),
        _when(report.spec.mode == "train", "    max_epochs=1,"),
        ")",
        f"trainer.{'fit' if report.spec.mode == 'train' else 'predict'}(model, loader)",
    ]


def _transformers(report: ReportRecord, best: Recommendation) -> list[str | None]:
    is_training, cast, loader = report.spec.mode == "train", _weights(best), best.loader
    kind, _, index = best.device.partition(":")
    optimizer = _TRAINER_OPTIMIZERS.get(report.spec.optimizer, {}) if is_training else {}
    is_one_gpu = kind in MASKS and report.spec.world_size == 1
    options: dict[str, object] = {
        f"per_device_{'train' if is_training else 'eval'}_batch_size": best.batch_size,
        "gradient_accumulation_steps": best.accumulation_steps > 1 and best.accumulation_steps,
        # Otherwise all predictions pile up on the GPU.
        "eval_accumulation_steps": not is_training and 1,
        **optimizer,
        **snippet_learning_rate.trainer_arguments(best),
        # Trainer refuses `tf32` on other makers' GPUs.
        best.dtype: best.dtype in ("fp16", "bf16") or (best.dtype, kind) == ("tf32", "cuda"),
        "gradient_checkpointing": _checkpoints(report),
        "dataloader_num_workers": loader and loader.workers,
        "dataloader_prefetch_factor": loader and loader.workers and loader.prefetch,
        "dataloader_persistent_workers": loader and loader.workers > 0,
        "use_cpu": best.device == "cpu",
    }
    return [
        "# Needs your model.",
        _only_gpu(kind, index or "0") if is_one_gpu else None,
        "import torch",
        "from transformers import TrainingArguments",
        "",
        _when(
            is_one_gpu,
            f'assert torch.{kind.replace("rocm", "cuda")}.device_count() <= 1, "{_LATE}"',
        ),
        None if kind == "cuda" else _tf32(best),
        _when(cast, f"model = model.to({cast})"),
        *option_lines(best, "transformers", report.spec.compile),
        "args = TrainingArguments(",
        '    output_dir="output",',
        *(f"    {name}={value!r}," for name, value in options.items() if value),
        ")",
        _when(is_training and not optimizer, "# Give Trainer optimizers=(your_optimizer, None)."),
    ]


def _own_trainer(report: ReportRecord, best: Recommendation) -> list[str | None]:
    is_cast = _cast(best) or report.spec.baseline.dtype == "as-is"
    lines = (_tf32(best), _when(is_cast, f"model = model.to({_weights(best)})"))
    # A trainer that is compiled already needs no line for that.
    options = option_lines(best, trainer_target(report) or "", compiles=False)
    return [*trainer_lines(report, best, list(filter(None, lines)), options)]


def _generation(write: Lines, report: ReportRecord, best: Recommendation) -> list[str | None]:
    device = best.device.replace("rocm", "cuda")
    place = ", ".join(filter(None, (f'"{device}"', _weights(best))))
    setup = list(filter(None, (_tf32(best), f"model = model.to({place}).eval()")))
    setup += option_lines(best, "torch", compiles=False)
    contexts = ["torch.no_grad()"]
    if best.dtype in ("fp16", "bf16"):
        contexts.append(
            f'torch.autocast("{device.partition(":")[0]}", {_TORCH_DTYPES[best.dtype]})'
        )
    return [*write(report, best, setup, f"with {', '.join(contexts)}:")]


def _keras(report: ReportRecord, best: Recommendation) -> list[str | None]:
    is_training, policy = report.spec.mode == "train", PRECISIONS[best.dtype].keras_policy
    version = report.environment.framework_version if report.environment else ""
    # Keras 2, which has no accumulation, ends with TensorFlow 2.15.
    is_keras_2 = version.startswith(tuple(f"2.{minor}." for minor in range(16)))
    keeps_policy = policy and report.workload and report.workload.keeps_saved_policy
    steps = best.accumulation_steps
    accumulation = f"optimizer.gradient_accumulation_steps = {steps}"
    if is_keras_2:
        accumulation = f"# Add up the gradients of {steps} batches for each update, in train_step."
    options = ["optimizer=optimizer", "loss=loss"] if is_training else []
    uses_xla = uses_compiler(best, report.spec.compile)
    options.append(f"jit_compile={uses_xla}")
    options += (
        [f"steps_per_execution={best.steps_per_execution}"] if best.steps_per_execution else []
    )
    data = keras_batches(report, best)
    place = "CPU:0" if best.device == "cpu" else f"GPU:{best.device.partition(':')[2] or 0}"
    # XLA reads no variable from another device, and a new optimizer has some on the first GPU.
    moves_optimizer = is_training and uses_xla and place != "GPU:0"
    body = [
        *snippet_learning_rate.keras_lines(best),
        _when(moves_optimizer, "optimizer = type(optimizer).from_config(optimizer.get_config())"),
        "model = build_model()",
        _when(keeps_policy and policy != "float32", _CONVERSION.format(policy=policy)),
        _when(steps > 1, accumulation),
        f"model.compile({', '.join(options)})",
        f"model.{'fit' if is_training else 'predict'}(batches)",
    ]
    return [
        _needs("build_model()", *data.needs, *(["optimizer", "loss"] if is_training else [])),
        "import tensorflow as tf",
        "",
        *option_lines(best, "keras", report.spec.compile),
        _when(policy, f'tf.keras.mixed_precision.set_global_policy("{policy}")'),
        *data.code,
        # Hiding the other devices would raise once the user's dataset has started TensorFlow.
        f'with tf.device("{place}"):',
        *(textwrap.indent(lines, "    ") for lines in body if lines),
    ]


TARGETS: dict[str, Callable[[ReportRecord, Recommendation], list[str | None]]] = {
    "torch": _torch,
    "lightning": _lightning,
    "transformers": _transformers,
    "keras": _keras,
    "generate": partial(_generation, generate_lines),
    "pipeline": partial(_generation, pipeline_lines),
}
