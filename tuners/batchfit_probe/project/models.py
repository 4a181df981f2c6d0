"""Where models come from, for any framework."""

from __future__ import annotations

import contextlib
import difflib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from batchfit_probe import registry
from batchfit_probe.project import advice
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import refusal


class ModelSource(ABC):
    """Made once in each probe. `name` is what follows the scheme in `model.source`."""

    # The side to which `imagefolder:` data is scaled.
    image_size: int | None = None
    # A hub's repository and its commit.
    repository: str | None = None
    revision: str | None = None
    # Whether `args: {pretrained: true}` means something.
    has_pretrained: ClassVar[bool] = False

    def __init__(self, job: Job, project: Project) -> None:
        self.job = job
        self.project = project
        self.name: str = job["model"]["source"].partition(":")[2]
        self.args: dict[str, Any] = dict(job["model"]["args"])
        self.weights = "own"
        if self.has_pretrained:
            pretrained = self.args.pop("pretrained", False)
            if not isinstance(pretrained, bool):
                raise refusal("bad_model", "`model.args.pretrained` must be true or false")
            self.weights = "pretrained" if pretrained else "random"

    @abstractmethod
    def build(self, dtype: Any) -> Any:
        """A new model, in the framework's `dtype` if that can be had without casting it."""

    def data(self, model: Any) -> Any:
        """Synthetic data that suits the model, or None where its input is unknown."""
        return None


class Factory(ModelSource):
    """A `python:` or `live:` source: the user's function, called with `model.args`."""

    def __init__(self, job: Job, project: Project) -> None:
        super().__init__(job, project)
        self._factory = project.function(job["model"]["source"])

    def build(self, dtype: Any) -> Any:
        with building():
            return self._factory(**self.args)


def open_model(job: Job, project: Project) -> ModelSource:
    catalogue = registry.catalogues().get(job["model"]["source"].partition(":")[0])
    kind = registry.resolve(catalogue.implementation) if catalogue else Factory
    source: ModelSource = kind(job, project)
    return source


def require_kind(model: object, kind: type, description: str) -> None:
    if isinstance(model, kind):
        return
    fix = f"return {description}"
    other = registry.framework_of(model)
    if other and other != registry.framework_of_package(kind.__module__.partition(".")[0]):
        fix = f"set `framework: {other}`"
    raise refusal("bad_model", f"the factory returned {type(model).__name__}; {fix}")


@contextlib.contextmanager
def building() -> Iterator[None]:
    """A model that cannot be built fails at every batch size, so its error ends the job."""
    try:
        with advice.advising(advice.for_building):
            yield
    except Exception as error:
        failure = classify(error)
        if failure.status == "error" and failure.code is None:
            failure.code = "model_error"
        raise failure from None


def unknown_model(catalogue: str, name: str, known: Iterable[str]) -> Exception:
    nearest = difflib.get_close_matches(name, list(known), n=3)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else f"{catalogue} lists the names"
    return refusal("unknown_model", f"{catalogue} has no model {name!r}; {hint}")


def unknown_input() -> Exception:
    return refusal(
        "input_unknown",
        "this model's input cannot be known; give one sample's shape, as in "
        "`dataset.inputs: 3x64x64`, or real data in `dataset.source`",
    )
