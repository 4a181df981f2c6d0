"""What a caller is shown: everything, or for the first release's client what it can read."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from pydantic import BaseModel

from batchfit import Comparison, Report, Spec, StoredRecommendation, Trial
from batchfit._reports.resources import Job, Page
from batchfit_service._api import first_release
from batchfit_service._api.problems import ApiError

_LONGEST_USER_AGENT = 200


class FullView:
    """Everything, as it is."""

    def __init__(self, user_agent: str | None) -> None:
        self.user_agent = user_agent

    def shows(self, resource: BaseModel) -> bool:
        return True

    def shows_answer(self, answer: StoredRecommendation, job_spec: Callable[[], Any]) -> bool:
        """`job_spec` fetches the descriptor that it answers, as stored."""
        return True

    def text(self, resource: BaseModel) -> str:
        """The JSON of a resource that is shown."""
        return resource.model_dump_json()

    def require(self, resource: BaseModel) -> None:
        if not self.shows(resource):
            detail = (
                "this job uses what the first release's client cannot read; upgrade batchfit, or "
                "from a program of your own send a User-Agent of your own"
            )
            raise ApiError(409, "upgrade_client", detail)

    def reply(
        self, resource: BaseModel, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> Response:
        self.require(resource)
        if isinstance(resource, Page) and resource._total is not None:
            headers = {"X-Total-Count": str(resource._total)}
        return Response(self.text(resource), status, headers, "application/json")


class FirstReleaseView(FullView):
    """Only what `first_release` describes."""

    def shows(self, resource: BaseModel) -> bool:
        return _succeeds(lambda: _reduced(resource))

    def shows_answer(self, answer: StoredRecommendation, job_spec: Callable[[], Any]) -> bool:
        return self.shows(answer) and _succeeds(lambda: first_release.question(job_spec()))

    def text(self, resource: BaseModel) -> str:
        return json.dumps(_reduced(resource))


_RULES: dict[type[BaseModel], Callable[[Any], Any]] = {
    Job: first_release.job,
    Trial: first_release.trial,
    StoredRecommendation: first_release.answer,
    Comparison: first_release.comparison,
    # Those two come in, and are checked before a job is made of them.
    Spec: first_release.question,
    Report: lambda report: first_release.job({"report": report}),
}


def _reduced(resource: BaseModel) -> Any:
    if isinstance(resource, Page):
        return {"items": list(map(_reduced, resource.items)), "next_cursor": resource.next_cursor}
    return _RULES[type(resource)](resource.model_dump(mode="json"))


def _succeeds(reduce: Callable[[], object]) -> bool:
    try:
        reduce()
    except first_release.UnreadableError:
        return False
    return True


async def _view(request: Request) -> FullView:
    user_agent = request.headers.get("user-agent", "")
    if user_agent.startswith(first_release.USER_AGENT_PREFIX):
        return FirstReleaseView(None)
    return FullView(user_agent[:_LONGEST_USER_AGENT])


View = Annotated[FullView, Depends(_view)]
