"""`mode: generate` on real models, against real calls of `generate` in plain processes."""

from __future__ import annotations

import argparse
import json
import re
import statistics
import time
from pathlib import Path
from typing import Any
from unittest import mock

from harness import MIB, in_new_process, verdict

# A plain decoder, one with grouped-query attention, and an encoder-decoder.
_MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small")
_PROMPT_TOKENS = 32


def _peak() -> int:
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def plain(name: str, size: int, new_tokens: int) -> None:
    """Knows nothing of batchfit."""
    import torch
    import transformers

    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = getattr(transformers, f"AutoModelFor{'Seq2Seq' if has_encoder else 'Causal'}LM")
    model = kind.from_pretrained(name, dtype=torch.float32)
    ids = torch.randint(100, 30_000, (size, _PROMPT_TOKENS))
    # Loading may peak higher than generating, and only a probe's first trial includes it.
    loading = _peak()
    Path("/proc/self/clear_refs").write_text("5")
    for tokens in (2, new_tokens):
        start = time.perf_counter()
        lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **lengths)
    rate = size / (time.perf_counter() - start)
    print(json.dumps({"rate": rate, "bytes": _peak(), "whole": max(loading, _peak())}))


def compare(name: str, sizes: list[int], new_tokens: int) -> dict[str, float]:
    import batchfit
    from batchfit._search.loop import Search

    job: dict[str, Any] = {
        "model": {"source": f"hf:{name}", "args": {"pretrained": True}},
        "mode": "generate",
        "dataset": {"sequence_length": _PROMPT_TOKENS, "new_tokens": new_tokens},
        "device": "cpu",
        "dtypes": ["fp32"],
        "limits": {"max_batch_size": max(sizes), "time": "1h"},
    }
    report = batchfit.tune(job)
    best, how = report.recommendation, report.workload and report.workload.step
    assert best and how and how.generation, report.error
    searched = [trial for trial in report.trials if trial.purpose in ("search", "finalist")]
    print(f"{name}: {how.generation.method}, {report.elapsed_seconds:.0f} s. {best.reason}")
    # Seconds apart in one process, this pair is the least touched by the machine's drift.
    last = [trial for trial in report.trials if trial.full_calls][-1]
    beside = last.samples_per_second * last.full_calls.seconds / last.full_calls.samples
    print(f"    the shortcut gives {beside:.2f}x the real call that follows it", flush=True)
    real, rates, peaks = {}, [beside], []
    for size in sorted({*sizes, best.batch_size}):
        real[size], _ = in_new_process("generating.py", "--plain", name, size, new_tokens)
        line = f"{size:5}: real {real[size]['rate'] * new_tokens:6.1f} tokens/s"
        line += f", {real[size]['bytes'] / MIB:5.0f} MiB"
        if own := [trial for trial in report.trials if trial.batch_size == size and trial.timings]:
            rate = statistics.geometric_mean(trial.samples_per_second or 0 for trial in own)
            rates.append(rate / real[size]["rate"])
            # The first trial at a size has made no real call.
            peaks.append((own[0].peak_memory_bytes or 0) / real[size]["bytes"])
            line += f"; the shortcut gives {rates[-1]:.2f}x and {peaks[-1]:.3f}x"
        print(line, flush=True)
    peaks.append(best.peak_memory_bytes / real[best.batch_size]["whole"])
    print(f"    the reported peak is {peaks[-1]:.3f}x that of the whole real process", flush=True)
    in_full: list[batchfit.Trial] = []
    with mock.patch.object(Search, "confirm", side_effect=KeyboardInterrupt):  # the search alone
        batchfit.tune(job, on_trial=in_full.append, **{"model.full_calls": True})
    quick, slow = (sum(t.elapsed_seconds for t in trials) for trials in (searched, in_full))
    print(f"    search: {len(searched)} trials in {quick:.0f} s; in full, ", end="")
    print(f"{len(in_full)} in {slow:.0f} s", flush=True)
    answer = real[best.batch_size]["rate"]
    return {
        "estimate": max(abs(rate - 1) for rate in rates),
        "reported": abs(best.samples_per_second / answer - 1),
        "memory": min(peaks),
        "share": answer / max(found["rate"] for found in real.values()),
        "quicker": slow / quick,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=_MODELS)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 4, 8], help="of the sweep")
    parser.add_argument("--new-tokens", type=int, default=256)
    parser.add_argument("--plain", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.plain:
        return plain(args.plain[0], *map(int, args.plain[1:]))
    results = [compare(name, args.sizes, args.new_tokens) for name in args.models]
    estimate, reported = (max(each[key] for each in results) for key in ("estimate", "reported"))
    memory, share, quicker = (
        min(each[key] for each in results) for key in ("memory", "share", "quicker")
    )
    return verdict(
        {
            f"the shortcut's rate within 10%: off by at most {estimate:.1%}": estimate <= 0.1,
            f"the reported rate within 10%: off by at most {reported:.1%}": reported <= 0.1,
            f"the peak at most 3% low: at least {memory:.3f}x the real one": memory >= 0.97,
            f"95% of the sweep's best: at least {share:.1%}": share >= 0.95,
            f"a search five times quicker: at least {quicker:.1f}x": quicker >= 5,
        }
    )


if __name__ == "__main__":
    main()
