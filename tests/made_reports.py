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
