"""Seeded workloads for the stand-in GPU, and what a plain loop would really get on each."""

import json
import math
import os
import random
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from stand_in_card.allocator import MIB, OutOfMemoryError
from stand_in_card.card import Card, Hardware
from stand_in_card.network import Costs, Network

_HEADROOM, _LARGEST, _ASSUMED_BASELINE = 0.1, 65536, 32


@dataclass(frozen=True)
class Workload:
    hardware: Hardware
    costs: Costs
    mode: str = "train"
    seconds: float = 600
    memory_mib: int | None = None

    @classmethod
    def seeded(cls, seed):
        draw = random.Random(seed)

        def spread(low, high):
            return math.exp(draw.uniform(math.log(low), math.log(high)))

        total = 1024 * draw.choice((8, 16, 24, 40, 80))
        hardware = Hardware(
            total_mib=total,
            held_by_others_mib=draw.choice((0, 0, 0, 300, total // 5)),
            context_mib=draw.randint(300, 1000),
            context_seconds=draw.uniform(1, 4),
            has_bf16=draw.random() < 0.75,
            ramp_seconds=spread(0.02, 0.1),
            heat_seconds=spread(10, 60),
            throttle=draw.uniform(0.03, 0.11),
        )
        # About how many samples fill the GPU in fp32 training, and how long a step then takes.
        fitting, full_step_ms = spread(24, 1500), spread(200, 1200)
        costs = Costs(
            seed=seed,
            weights_mib=total * spread(0.002, 0.05),
            sample_mib=0.7 * total / fitting,
            host_ms=spread(3, 40),
            fixed_ms=spread(2, 60),
            sample_ms=full_step_ms / fitting,
            half_speedup=draw.uniform(1.2, 3),
            search_seconds=draw.uniform(0.6, 2.3),
            faults_above=round(fitting * draw.uniform(0.3, 0.9)) if seed % 5 == 4 else None,
        )
        mode, seconds = draw.choice(("train", "train", "infer")), (120, 240, 600)[seed % 3]
        return cls(hardware, costs, mode, seconds, draw.choice((None, None, total // 2)))

    @property
    def budget(self):
        free = self.hardware.total_mib - self.hardware.held_by_others_mib
        return min(free, self.memory_mib or free) * MIB

    def tune(self, folder, **keys):
        """The report of `batchfit tune`, on a GPU of the job's own."""
        (card := Path(folder, "card.json")).write_text(json.dumps(asdict(self.hardware)))
        limits = {"time": self.seconds, "memory": self.memory_mib and self.memory_mib * MIB}
        model = {"source": "standincard:network", "args": asdict(self.costs)}
        spec = {"model": model, "mode": self.mode, "device": "cuda", **keys}
        spec["limits"] = limits | keys.get("limits", {})
        (job := Path(folder, "job.json")).write_text(json.dumps(spec))
        path = filter(None, (str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")))
        own = {"STAND_IN_CARD_FILE": card, "BATCHFIT_LOCKS": folder, "BATCHFIT_HOME": folder}
        environment = os.environ | own | {"PYTHONPATH": os.pathsep.join(path)}
        command = [sys.executable, "-m", "batchfit_cli", "tune", job, "--json"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def memory(self, size, dtype):
        """The peak of a plain loop in a new process, with no cap; infinite if it fails."""
        card = Card(self.hardware, sleep=lambda seconds: None)
        try:
            network = Network(self.costs, card, dtype, self.mode == "train")
            _batch = card.tensor(self.costs.activation_bytes(size, "fp32") / 100)
            for _ in range(6):
                network.step(size, dtype)
                network.update()
        except OutOfMemoryError:
            return math.inf
        return card.true_peak()

    def rate(self, size, dtype):
        """Samples a second once the heat has settled."""
        if size > (self.costs.faults_above or math.inf):
            return 0.0
        cold = self.costs.gpu_seconds(size, dtype, self.hardware.has_bf16)
        host, seconds = self.costs.host_seconds(dtype), cold
        for _ in range(8):
            seconds = cold / (1 - self.hardware.throttle * min(1, seconds / host))
        return size / max(seconds, host)

    def fits(self, size, dtype):
        return self.memory(size, dtype) <= (1 - _HEADROOM) * self.budget

    def best(self):
        """The fastest of all sizes and dtypes that leave the default headroom."""
        dtypes = ["fp32", "fp16", "bf16", *["tf32"] * self.hardware.has_bf16]
        dtypes += ["fp16-true", "bf16-true"] * (self.mode == "infer")
        points = [(n, dtype) for dtype in dtypes for n in range(1, self._bound(dtype) + 1)]
        points.sort(key=lambda point: -self.rate(*point))
        return next(point for point in points if self.fits(*point))

    def false_warnings(self, report):
        """Those that the GPU and the model give no cause for."""
        trials, best = report["trials"], report["recommendation"] or {}
        confirmed = [(t["batch_size"], t["dtype"]) for t in trials if t["purpose"] == "confirm"]
        causes = {
            "ceiling": any(not self.rate(t["batch_size"], t["dtype"]) for t in trials),
            "device_busy": self.hardware.held_by_others_mib > self.hardware.total_mib / 10,
            "dtype_slow": not self.hardware.has_bf16,
            "fell_back": not all(self.fits(*point) for point in confirmed),
            "numerics_partial": not self.fits(min(best.get("batch_size", 1), 8), "fp32"),
            "recipe_change": self.mode == "train" and best.get("batch_size") != _ASSUMED_BASELINE,
            "time_limit": report["elapsed_seconds"] > self.seconds / 2,
            "unconfirmed": not best.get("confirmed"),
        }
        return [warning for warning in report["warnings"] if not causes.get(warning["code"])]

    def _bound(self, dtype):
        """A size beyond which none fits. The search's scratch makes the edge itself ragged."""
        low, high = 0, _LARGEST
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.fits(middle, dtype) else (low, middle)
        return min(_LARGEST, math.ceil(1.15 * high))
