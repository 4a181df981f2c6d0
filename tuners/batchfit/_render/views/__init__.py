"""How each kind of job is shown. A kind that shows more is a module and a line here."""

from __future__ import annotations

from batchfit._descriptor.kinds.generation import GenerationMode
from batchfit._descriptor.kinds.learning import LearningKind
from batchfit._descriptor.kinds.training_time import StatedTrainingTime
from batchfit._descriptor.spec import Spec
from batchfit._render.views.base import View
from batchfit._render.views.generation import GenerationView
from batchfit._render.views.learning import LearningView
from batchfit._render.views.training_time import TrainingTimeView

_VIEWS = {
    GenerationMode(): GenerationView(),
    LearningKind(): LearningView(),
    StatedTrainingTime(): TrainingTimeView(),
}


def view_of(spec: Spec) -> View:
    keys = {**spec._keys(), "objective": spec._objective()}
    return next((view for kind, view in _VIEWS.items() if kind.holds(keys)), View())
