"""Made-up reports, for tests and benchmarks of what stores and shows them."""

from batchfit import Report


def made_report(name=None, card="Stand-in A100", rate=1000.0, model="torchvision:resnet18", **best):
    sizes = (1, 4, 16, 64, 256)
    device = {"id": "cuda:0", "kind": "cuda", "name": card, "free_memory_bytes": 2**34}
    framework = {"framework": "torch", "framework_version": "2.14.1"}
    place = {"dtype": "fp32", "device": "cuda:0", "device_name": card}
    trials = [
        {"number": number, "batch_size": size, "samples_per_second": rate * size / (size + 8)}
        | {"peak_memory_bytes": 2**30 + size * 2**23, **place}
        | {"timings": [{"steps": 1, "samples": size, "seconds": (size + 8) / rate}] * 6}
        for number, size in enumerate(sizes)
    ]
    best = {"batch_size": 256, "confirmed": True, "samples_per_second": rate, **place} | best
    best = {
        "reason": "Use batch size 256 in fp32 on a stand-in.",
        "peak_memory_bytes": 3 * 2**30,
    } | best
    about = {
        "driver": None,
        "python_version": "3",
        "threads": 1,
        "host": "made up",
        "batchfit_version": "0",
    }
    return Report(
        spec={"name": name, "model": model},
        status="succeeded",
        stop_reason="converged",
        elapsed_seconds=1,
        memory_budget_bytes=2**34,
        environment={"devices": [device | framework], **framework, **about},
        workload={
            "model_class": "Made",
            "parameters": 1,
            "trainable_parameters": 1,
            "input_shapes": [],
        },
        recommendation=best,
        devices=[best],
        trials=trials,
    )


def full_report(name=None, **best):
    """Two devices, a failed trial, and every figure that the first release could report."""
    measured, beyond = {"basis": "measured"}, {"basis": "extrapolated"}
    figures = {
        "accumulation_steps": 2,
        "samples_per_second_interval": (950, 1050),
        "tokens_per_second": 128_000,
        "latency_ms": {"p50": 250, "p95": 1300, "calls": 40},
        "speedup": 1.5,
        "baseline": {"batch_size": 16, "dtype": "fp32", "samples_per_second": 667},
        "bottleneck": "input",
        "loader": {"workers": 4, "samples_per_second": 980},
        "step": {"compute_ms": 256, "transfer_ms": 2, "data_wait_ms": 142, "host_cpu_share": 0.5}
        | {"end_to_end_samples_per_second": 640, "device_utilization": 0.64},
        "rule_of_thumb": {
            "step_ms": {"value": 8, **measured},
            "sample_ms": {"value": 0.97, **measured},
            "fixed_memory_bytes": {"value": 2**30, **measured},
            "sample_memory_bytes": {"value": 5 * 2**20, **measured},
            "efficient_batch_size": {"value": 64, **measured},
            "largest_batch_size": {"value": 1715, **beyond},
        },
        "flops": {"per_second": 5.5e12, "peak_per_second": 2.2e13, "share": 0.25},
        "compile_seconds": 12,
        "joules_per_sample": 0.25,
        "seconds_per_epoch": 600,
        "price_per_hour": 1.2,
        "cost_per_million_samples": 0.34,
        "cost_per_epoch": 0.2,
    }
    data = made_report(name, **figures | best).model_dump()
    on_cpu = {"device": "cpu", "device_name": "Stand-in CPU", "samples_per_second": 200}
    card, first = data["environment"]["devices"][0], data["trials"][0]
    failed = {"batch_size": 4096, "status": "oom", "message": "no *room*\nat | all\n\nTraceback"}
    data["environment"]["devices"].append(
        card | {"id": "cpu", "kind": "cpu", "name": "Stand-in CPU"}
    )
    data["devices"].append(data["recommendation"] | on_cpu | {"batch_size": 1})
    data["crossover"] = {"batch_size": 2, "below": "cpu", "above": "cuda:0"}
    data["workload"] |= {"input_shapes": [[256, 3, 64, 64]], "weights": "random"}
    data["warnings"] = [{"code": "ceiling", "message": "Made up."}]
    data["trials"] += [
        {"number": 5, "dtype": "fp32", "device": "cuda:0", "device_name": card["name"], **failed},
        first | on_cpu | {"number": 6, "purpose": "confirm", "first_step_seconds": 0.0123},
    ]
    return Report(**data)


def compared_report(name=None, **best):
    """A gain that was measured in alternation, in a job that went on from another."""
    baseline = {"batch_size": 16, "dtype": "fp32", "samples_per_second": 667}
    gains = {
        "verdict": "use",
        "speedup": 1.5,
        "speedup_interval": (1.42, 1.58),
        "end_to_end_speedup": 1.1,
        "end_to_end_speedup_interval": (1.04, 1.17),
        "baseline": baseline | {"source": "observed", "end_to_end_samples_per_second": 582},
    }
    data = made_report(name, **gains | best).model_dump()
    trials = data["trials"]
    trials[0]["resumed"] = True
    trials += [
        trials[2] | {"number": 5, "purpose": "comparison", "resumed": True},
        trials[4] | {"number": 6, "batch_size": 1024, "status": "interrupted"},
        trials[4] | {"number": 7, "purpose": "recheck"},
    ]
    return Report(**data)


def on_machine(host, report):
    return report._replace(environment=report.environment._replace(host=host))
