"""A program of the first release's time. Prints as JSON what its client got from a service."""

import json
import sys

from batchfit._resources import DeviceState

import batchfit
from batchfit_client import ApiError, Client
from batchfit_client._protocol import Call

assert "first_release" in batchfit.__file__
order, client = json.load(sys.stdin), Client(retries=0)


def outcome(call):
    try:
        return call()
    except ApiError as error:
        return f"{error.status} {error.code}"


def visit(job_id):
    job = client.job(job_id)
    streamed = [event.trial for event in job.events(60) if event.trial]
    assert streamed == job.trials() == job.cancel().report.trials
    job.logs()
    return job.report.model_dump(mode="json")


got = {}
if spec := order.get("submit"):
    report = client.submit(spec).wait(120)
    got["submitted"] = visit(client.publish(report).id)
    got["recommended"] = client.recommend(spec).batch_size
    got["missed"] = client.lookup(spec | {"seed": 1})
got["listed"] = [job.id for job in client.jobs(search=order.get("search"))]
got["visited"] = {job_id: outcome(lambda id=job_id: visit(id)) for job_id in order.get("visit", [])}
got["found"] = [found and found.job_id for found in map(client.lookup, order.get("look_up", []))]
got["recommendations"] = [stored.job_id for stored in client.recommendations()]
got["compared"] = [row.result.job_id for found in client.comparisons() for row in found.rows]
# As `devices()` does, without starting every framework.
devices = client._items(Call("GET", "/devices", {"framework": "standin"}))
got["devices"] = [DeviceState.model_validate(device).id for device in devices]
print(json.dumps(got))
