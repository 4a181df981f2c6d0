"""What makes one setting better than another. A new objective is a module and a line here."""

from batchfit._search.objectives.base import Objective
from batchfit._search.objectives.energy import Energy
from batchfit._search.objectives.largest import Largest
from batchfit._search.objectives.learning import LearningObjective
from batchfit._search.objectives.throughput import Throughput
from batchfit._search.objectives.training_time import TrainingTime

OBJECTIVES: dict[str, Objective] = {
    "training_time": TrainingTime(),
    "throughput": Throughput(),
    "largest": Largest(),
    "energy": Energy(),
    "learning": LearningObjective(),
}
