"""How each kind of job is shown. A kind that shows more is a module and a line here."""

from __future__ import annotations

from batchfit._descriptor.kinds.generation import GenerationMode
from batchfit._descriptor.kinds.learning import LearningKind
from batchfit._descriptor.spec import Spec
from batchfit._render.views.base import View
from batchfit._render.views.generation import GenerationView
from batchfit._render.views.learning import LearningView

_VIEWS = {GenerationMode(): GenerationView(), LearningKind(): LearningView()}


def view_of(spec: Spec) -> View:
    keys = spec._keys()
    return next((view for kind, view in _VIEWS.items() if kind.holds(keys)), View())
