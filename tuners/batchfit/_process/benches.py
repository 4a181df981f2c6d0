"""Which bench measures which kind of model."""

from __future__ import annotations

from batchfit._process.bench import ProbeBench
from batchfit._process.generation_bench import GenerationBench
from batchfit._process.learning_bench import LearningBench
from batchfit._process.script_bench import ScriptBench
from batchfit._process.script_learning_bench import ScriptLearningBench

# For the schemes of `model.source` whose loop is not the probe's own.
_BY_SCHEME: dict[str, type[ProbeBench]] = {"script": ScriptBench}


def bench_for(scheme: str, mode: str, objective: str = "throughput") -> type[ProbeBench]:
    if objective == "learning":
        return ScriptLearningBench if scheme == "script" else LearningBench
    return _BY_SCHEME.get(scheme, GenerationBench if mode == "generate" else ProbeBench)
