"""Made-up reports of a script, options, generation and a race."""

import functools

from batchfit import Report, Spec
from batchfit._records.ranks import Rank
from made_reports import made_report
from stand_in_training import StandInTraining, race


def _with_keys(report, **keys):
    return report._replace(spec=Spec.load(report.spec, keys))


def script_report(name=None):
    command = "python train.py --data a/folder/with/a/rather/long/name --batch-size 256"
    report = made_report(name, model="script:train.py", dtype="as-is", command=command)
    return report._replace(trials=[trial._replace(dtype="as-is") for trial in report.trials])


def ranks_report(name=None):
    ranks = [
        Rank(device=f"cuda:{n}", samples_per_second=500, peak_memory_bytes=2**30, is_slowest=n == 1)
        for n in range(2)
    ]
    keys = {"ranks": ranks, "setting_counts": "one_rank", "dtype": "as-is"}
    report = made_report(name, model="script:ranks.py", **keys)
    return _with_keys(report, **{"model.launcher": "torchrun --nproc-per-node 2"})


def training_report(name=None):
    """A notebook's patch, with the whole run's times and the tests that back it."""
    patch = "".join(
        f"{line}\n"
        for line in (
            *("--- a/train.ipynb", "+++ b/train.ipynb", "@@ -7,3 +7,3 @@", '     "EPOCHS = 9\\n",'),
            *('-    "BATCH = 16\\n",', '-    "LR = 0.01\\n",'),
            *('+    "BATCH = 256\\n",', '+    "LR = 0.04\\n",'),
        )
    )
    own = {"batch_size": 16, "dtype": "fp32", "samples_per_second": 667, "run_seconds": 2460}
    same = {"basis": "measured", "samples": 4096, "loss": 0.5, "baseline_loss": 0.51, "runs": 1}
    best = {"verdict": "use", "baseline": own, "run_seconds": 1020, "learning_rate": 0.04}
    best |= {"same_result": same, "patch": patch, "command": "jupyter execute train.ipynb"}
    best |= {"memory_covers": ["start", "training", "validation", "saving", "all_epochs", "end"]}
    report = made_report(name, model="script:train.ipynb", speedup=1.5, **best)

    def tested(number, size, rate, scale):
        points = [{"samples": 1024 * n, "loss": scale * 2 / n} for n in range(1, 5)]
        test = {"start_samples": 256, "planned_samples": 4096, "start_loss": 2.3 * scale}
        keys = {"purpose": "training_test", "training_test": test | {"points": points}}
        return report.trials[0]._replace(number=number, batch_size=size, learning_rate=rate, **keys)

    # Its loss is a sum, so that of the larger batch is 16 times as high.
    return report._replace(
        trials=[*report.trials, tested(5, 16, None, 1), tested(6, 256, 0.04, 16)]
    )


def options_report(name=None):
    on = {"channels_last": True, "threads": 4}
    gain = {"batch_size": 256, "speedup": 1.2, "speedup_interval": (1.1, 1.3)}
    results = [{"name": key, "value": value, "outcome": "on", **gain} for key, value in on.items()]
    report = made_report(name, options=on, option_results=results, accumulation_steps=2)
    turn = report.trials[-1]._replace(number=len(report.trials), options=on, purpose="confirm")
    return _with_keys(report._replace(trials=[*report.trials, turn]), options="auto")


def generation_report(name=None):
    figures = {"tokens_per_second": 6400, "first_token_ms": 512, "per_token_ms": 64}
    figures |= {"estimated": True, "price_per_hour": 3.6, "cost_per_million_samples": 20}
    report = made_report(name, rate=50, model="hf:made/up", **figures)
    trials = [
        trial._replace(first_token_ms=2 * trial.batch_size, per_token_ms=trial.batch_size / 4)
        for trial in report.trials
    ]
    limits = {"first_token_ms": 600, "per_token_ms": 80}
    return _with_keys(report._replace(trials=trials), mode="generate", limits=limits)


@functools.cache
def race_report(name=None):
    raced, place = race(StandInTraining(), name=name).model_dump(), made_report().trials[0]
    on_gpu = {"device": place.device, "device_name": place.device_name}
    best = raced["recommendation"] | on_gpu
    raced |= {"recommendation": best, "devices": [best], "environment": made_report().environment}
    return Report(**raced | {"trials": [trial | on_gpu for trial in raced["trials"]]})


KINDS = {
    "script": script_report,
    "options": options_report,
    "generation": generation_report,
    "race": race_report,
}
