"""The snippets for `mode: generate`."""

from __future__ import annotations

from collections.abc import Callable

from batchfit._errors import BatchfitError
from batchfit._records.environment import Generation
from batchfit._records.recommendation import Recommendation
from batchfit._records.report import ReportRecord

# Also takes the lines that place the model, and the line that opens its context.
Lines = Callable[[ReportRecord, Recommendation, list[str], str], list[str]]


def generation_targets(report: ReportRecord) -> list[str]:
    """transformers 5 has a pipeline for decoders only."""
    made = _generation(report)
    has_pipeline = made and made.is_transformers and not made.is_encoder_decoder
    return ["generate", "pipeline"] if has_pipeline else ["generate"]


def generate_lines(
    report: ReportRecord, best: Recommendation, setup: list[str], context: str
) -> list[str]:
    made, size = _required(report), best.batch_size
    device, settings = best.device.replace("rocm", "cuda"), _settings(report, made)
    if not made.is_transformers:
        return [
            "# Needs your model, prompts (token ids, one row each).",
            "import torch\n",
            *setup,
            context,
            f"    batches = prompts.split({size})",
            f'    outputs = [model.generate(ids.to("{device}"), {settings}) for ids in batches]',
        ]
    kept = "made" if made.is_encoder_decoder else 'made[:, batch["input_ids"].shape[1] :]'
    return [
        "# Needs your model, tokenizer, prompts (a list of texts).",
        "import torch\n",
        *setup,
        *_padding(made),
        "texts = []",
        f"for start in range(0, len(prompts), {size}):",
        f"    some = prompts[start : start + {size}]",
        '    batch = tokenizer(some, padding=True, return_tensors="pt")',
        '    batch.pop("token_type_ids", None)',
        f"    {context}",
        f'        made = model.generate(**batch.to("{device}"), {settings})',
        f"    texts += tokenizer.batch_decode({kept}, skip_special_tokens=True)",
    ]


def pipeline_lines(
    report: ReportRecord, best: Recommendation, setup: list[str], context: str
) -> list[str]:
    made = _required(report)
    if "pipeline" not in generation_targets(report):
        raise BatchfitError("transformers has no pipeline for this model; use the generate snippet")
    return [
        "# Needs your model, tokenizer, prompts (a list of texts).",
        "import torch",
        "from transformers import pipeline\n",
        *setup,
        *_padding(made),
        f"settings = dict({_settings(report, made)})",
        "# A pipeline samples unless it is told not to.",
        'settings.setdefault("do_sample", bool(model.generation_config.do_sample))',
        'generator = pipeline("text-generation", model, tokenizer=tokenizer, device=model.device)',
        context,
        f"    texts = generator(prompts, batch_size={best.batch_size}, **settings)",
    ]


def _generation(report: ReportRecord) -> Generation | None:
    step = report.workload.step if report.workload else None
    return step.generation if step else None


def _required(report: ReportRecord) -> Generation:
    if (made := _generation(report)) is None:
        raise BatchfitError("this report does not say how generate was called")
    return made


def _padding(made: Generation) -> list[str]:
    side = [] if made.is_encoder_decoder else ['tokenizer.padding_side = "left"']
    return [*side, "tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token"]


def _settings(report: ReportRecord, made: Generation) -> str:
    settings = {made.length_argument: made.new_tokens, **report.spec.model.generation}
    # A published report is a stranger's text, and a snippet is code to be pasted.
    for name in settings:
        if not name.isidentifier() or name in ("custom_generate", "trust_remote_code"):
            raise BatchfitError(
                "this report's generation settings are unknown; there is no snippet"
            )
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())
