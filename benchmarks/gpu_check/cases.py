"""The cases of gpu-check, in the order in which they run. To add one, write a function here.

On the CPU they are as small as they can be: there they only prove that the check still works.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from checking import HERE, Check, Skipped, require, require_figures

MIB = 2**20
_WITH_STREAMS = ("cuda", "rocm")
# How far a plain loop's rate may be from the reported one.
_RATE_TOLERANCE = 0.15
_Run = Callable[[Check], None]


class Case(NamedTuple):
    """`weight` is its share of the time, in about the seconds that it needs on a GPU."""

    run: _Run
    weight: float
    kinds: tuple[str, ...]

    def applies_to(self, kind: str) -> bool:
        return not self.kinds or kind in self.kinds


CASES: dict[str, Case] = {}


def case(weight: float, kinds: tuple[str, ...] = ()) -> Callable[[_Run], None]:
    def add(run: _Run) -> None:
        CASES[run.__name__] = Case(run, weight, kinds)

    return add


def _small(check: Check, **keys: object) -> dict[str, object]:
    """A small CNN in fp32, where the model is not the point."""
    return {
        "model": "python:nets.py:cnn",
        "dataset": {"inputs": [{"shape": [3, 64, 64]}], "classes": 10},
        "dtypes": ["fp32"],
        "limits": {"max_batch_size": check.sized(256, 4)},
        **keys,
    }


@case(60)
def doctor(check: Check) -> None:
    found = check.json("-m", "batchfit_cli", "doctor", "--device", check.device["id"], "--json")
    check.device = found["device"]
    failed = (f"{test['name']}: {test['detail']}" for test in found["checks"] if not test["ok"])
    require(found["ok"], "; ".join(failed))


@case(20)
def contract(check: Check) -> None:
    tests = HERE.parents[1] / "tests/probe/test_device_contract.py"
    check.python("-m", "pytest", "-q", "-k", "real", tests)


def _script(check: Check, file: str, most: int, **keys: object) -> dict[str, object]:
    model = {"source": f"script:{file}", "argv": [check.torch_device.partition(":")[0]]}
    return {"model": model, "limits": {"max_batch_size": most}, **keys}


@case(65)
def script(check: Check) -> None:
    """A constant, workers and precision in one patch, and the memory of the whole run."""
    dtype = "bf16" if check.device["dtypes"].get("bf16") == "native" else "fp16"
    dtype = check.sized(dtype, "bf16")
    # Alone, since this script gains nothing from it.
    spec = _script(check, "train.py", check.sized(64, 8), objective="throughput", dtypes=[dtype])
    report = check.tune(spec)
    best = report["recommendation"]
    missing = [w for w in ("+BATCH_SIZE", "autocast", "num_workers") if w not in str(best["patch"])]
    require(not missing, f"the patch lacks {missing}: {best['patch']}")
    require({"validation", "end"} <= {*best["memory_covers"]}, "the run's end was not reached")
    confirming = (trial for trial in report["trials"] if trial["purpose"] == "confirm")
    first_steps = max(trial["peak_memory_bytes"] for trial in confirming)
    is_late = best["peak_memory_bytes"] > first_steps or "validation" in best["left_out"]
    require(is_late, "the validation's memory is not in the peak")


@case(45)
def training_test(check: Check) -> None:
    """The default objective: a larger batch has to learn as well."""
    spec = _script(check, "learn.py", 16, dtypes=["as-is"])
    spec["model"] |= {"settings": {"workers": "as-is"}}
    report = check.tune(spec)
    tests = [trial for trial in report["trials"] if trial["training_test"]]
    larger = [t for t in tests if t["batch_size"] > 4 and t["training_test"]["points"]]
    require(larger and all(t["status"] == "ok" for t in tests), f"the tests of training: {tests}")
    require_figures(report, "same_result", "run_seconds")


@case(55)
def two_ranks(check: Check) -> None:
    if check.on_gpu:
        count = "import torch; print(torch.cuda.device_count())"
        if int(check.python("-c", count)) < 2 + int(check.device["id"].partition(":")[2] or 0):
            raise Skipped("it needs two NVIDIA or AMD GPUs")
    spec = _script(check, "two_ranks.py", check.sized(64, 8), objective="throughput")
    spec["model"] |= {"launcher": "torchrun --nproc-per-node 2", "settings": {"workers": "as-is"}}
    best = check.tune(spec | {"dtypes": ["as-is"]})["recommendation"]
    devices = {rank["device"] for rank in best["ranks"] if rank["peak_memory_bytes"]}
    require((len(best["ranks"]), len(devices)) == (2, check.sized(2, 1)), f"ranks: {best['ranks']}")
    require("end" in best["memory_covers"], "the ranks did not reach the run's end together")


@case(35)
def keras_script(check: Check) -> None:
    if not find_spec("tensorflow"):
        raise Skipped("TensorFlow is not installed")
    limits = {"min_batch_size": 8, "max_batch_size": 16}
    spec = {"model": "script:fit.py", "objective": "throughput", "dtypes": ["as-is"]}
    report = check.tune(spec | {"limits": limits, "framework": "tensorflow"})
    require_figures(report, "run_seconds", "peak_memory_bytes")


@case(30)
def live_model(check: Check) -> None:
    """After the caller has used the GPU, whose context then is no neighbour."""
    found = check.json("live.py", check.device["id"], check.job_seconds(0.8), check.sized(256, 4))
    check.judge(found["report"])
    require(found["is_unchanged"], "the caller's model was changed")


@case(35)
def loader(check: Check) -> None:
    report = check.tune(
        _small(check, dataset={"source": "python:nets.py:loader"}, objective="throughput")
    )
    require_figures(report, "step.data_wait_ms", "step.end_to_end_samples_per_second")
    if check.device["kind"] in _WITH_STREAMS:
        require_figures(report, "loader.pin_memory", "step.transfer_ms")


@case(30, _WITH_STREAMS)
def energy(check: Check) -> None:
    # Large pictures, so that copying them matters enough to be overlapped.
    pictures = {"inputs": [{"shape": [3, 224, 224]}]}
    report = check.tune(_small(check, mode="infer", objective="energy", dataset=pictures))
    require_figures(report, "joules_per_sample", "step.device_utilization", "step.overlap_speedup")


@case(35)
def out_of_memory(check: Check) -> None:
    """Above 16 samples the model really fills its budget."""
    budget = check.sized(3072, 1536) * MIB
    model = {"source": "python:nets.py:Greedy", "args": {"above": 16, "takes": budget}}
    limits = {"memory": budget, "multiple_of": 16, "max_batch_size": 32}
    report = check.tune(_small(check, model=model, objective="largest", limits=limits))
    statuses = {trial["status"] for trial in report["trials"] if trial["batch_size"] > 16}
    require(statuses and statuses <= {"oom", "over_budget"}, f"32 samples ended as {statuses}")
    require(report["recommendation"]["batch_size"] == 16, "the answer is not 16")


@case(45)
def plain_rerun(check: Check) -> None:
    """The largest batch for a budget, run by a loop that knows nothing of batchfit."""
    budget = check.sized(3072, 1280) * MIB
    limits = {"memory": budget, "max_batch_size": check.sized(65536, 64)}
    best = check.tune(_small(check, objective="largest", limits=limits), share=0.7)[
        "recommendation"
    ]
    others = (check.device["total_memory_bytes"] or 0) - (check.device["free_memory_bytes"] or 0)
    plain = check.json("rerun.py", check.torch_device, best["batch_size"], others)
    require(plain["bytes"] <= budget, f"the loop took {plain['bytes']:,} of {budget:,} bytes")
    # A shared processor's speed proves nothing.
    ratio = check.sized(plain["samples_per_second"] / best["samples_per_second"], 1)
    require(abs(ratio - 1) <= _RATE_TOLERANCE, f"the loop ran at {ratio:.2f}x the reported rate")


@case(50)
def stochastic_depth(check: Check) -> None:
    """Its masks differ between a GPU and the CPU, which must not fail the numerics check."""
    side = check.sized(224, 64)
    spec = {
        "model": "torchvision:efficientnet_b0",
        "dataset": {"inputs": [{"shape": [3, side, side]}], "classes": 1000},
        "dtypes": check.sized("auto", ["fp32"]),
        "limits": check.sized({"min_batch_size": 16}, {"min_batch_size": 2, "max_batch_size": 2}),
    }
    report = check.tune(spec)
    if check.on_gpu:
        require_figures(report, "flops.share", "step.transfer_ms")


@case(45)
def text(check: Check) -> None:
    """GPT-2's logits are large, and each latency call copies them to the host."""
    spec = {
        "model": "hf:./gpt2",
        "mode": "infer",
        "dataset": {"sequence_length": check.sized(256, 8)},
        "dtypes": check.sized(["fp32", "fp16-true"], ["fp32"]),
        "limits": {"max_batch_size": check.sized(64, 2)},
    }
    require_figures(check.tune(spec), "tokens_per_second", "latency_ms")


@case(45)
def generation(check: Check) -> None:
    """The shortcut's estimate, beside the real calls that confirm it."""
    spec = {
        "model": "hf:./gpt2",
        "mode": "generate",
        "dataset": {"sequence_length": check.sized(64, 4), "new_tokens": check.sized(128, 24)},
        "dtypes": check.sized(["fp32", "fp16-true"], ["fp32"]),
        "limits": {"max_batch_size": check.sized(256, 1)},
    }
    report = check.tune(spec)
    require_figures(report, "tokens_per_second", "first_token_ms", "per_token_ms")
    how = report["workload"]["step"]["generation"]
    require(how["method"] == "shortcut", f"no shortcut: {how['why_full_calls']}")
    trial = [trial for trial in report["trials"] if trial["full_calls"]][-1]
    real = trial["full_calls"]["samples"] / trial["full_calls"]["seconds"]
    ratio = check.sized(trial["samples_per_second"] / real, 1)
    require(abs(ratio - 1) <= _RATE_TOLERANCE, f"the estimate was {ratio:.2f}x the real rate")


@case(70)
def compiled(check: Check) -> None:
    # TF32 sets the switches that the compiler reads.
    dtype = "tf32" if "tf32" in check.device["dtypes"] else "fp32"
    spec = {
        "model": "python:nets.py:mlp",
        "dataset": {"inputs": [{"shape": [64]}]},
        "mode": "infer",
        "compile": True,
        "dtypes": [dtype],
        "limits": {"min_batch_size": 32, "max_batch_size": 32},
    }
    check.tune(spec)


@case(60)
def options(check: Check) -> None:
    """On the CPU, compiling is left to the case above."""
    names = ["channels_last", "fused_optimizer", *check.sized(["compile"], [])]
    limits = check.sized({"min_batch_size": 64, "max_batch_size": 64}, {"max_batch_size": 1})
    report = check.tune(_small(check, model="python:nets.py:blocks", options=names, limits=limits))
    results = report["recommendation"]["option_results"]
    measured = {result["name"] for result in results if result["speedup"]}
    require(measured == set(names), f"not every option was measured: {results}")


@case(40)
def learning(check: Check) -> None:
    """The race fills the time that it is given."""
    spec = {
        "model": "python:nets.py:mlp",
        "dataset": {"source": "python:nets.py:learnable"},
        "objective": "learning",
        "baseline": {"learning_rate": 1e-4},
        "limits": {"max_batch_size": check.sized(1024, 32)},
    }
    report = check.tune(
        spec, check.sized((), ("learning_brief",)), min(1, 24 / check.job_seconds())
    )
    require_figures(report, "learning_rate", "learning.seconds_to_target")
    rates = {trial["learning_rate"] for trial in report["trials"] if trial["training"]}
    require(max(rates) > 1e-4, "no higher rate was tried")
    if check.on_gpu:
        require(report["recommendation"]["learning_rate"] > 1e-4, "so low a rate was kept")
