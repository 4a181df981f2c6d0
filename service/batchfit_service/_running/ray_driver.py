"""A Ray driver process: it either reports the cluster's devices, or has one run done on a node."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray

from batchfit._errors import JobError
from batchfit._process.device_lock import SHARING_THE_HOST
from batchfit._process.devices import list_all_devices
from batchfit._process.host import MEMORY_SHARE
from batchfit_probe.project.packages import installed, search_path
from batchfit_service._running.child import GRACE_SECONDS, Child, Parent

_NODE_LABEL = "ray.io/node-id"
# After a node could not list its devices; also the longest wait for a slow one at the start.
_ASK_AGAIN_SECONDS = 60
_LOOK_EVERY_SECONDS, _CANCEL_SECONDS = 1.0, 0.2
_LAST_REPORT_SECONDS = GRACE_SECONDS + 3
_NODE_THREADS = "BATCHFIT_NODE_THREADS"
_KEEP_THREADS = {_NODE_THREADS: "${OMP_NUM_THREADS}"}


def _settle_on_node(cpus: float) -> None:
    """Sets what the probes inherit, alike for listing devices and for a job."""
    # Unless the node sets it, Ray sets this to a task's CPUs, and a GPU's job holds none.
    os.environ["OMP_NUM_THREADS"] = os.environ.get(_NODE_THREADS) or str(max(int(cpus), 1))
    # Ray kills the whole worker beyond this share of the node's memory.
    if os.environ.get("RAY_memory_monitor_refresh_ms") != "0":  # noqa: SIM112
        os.environ[MEMORY_SHARE] = os.environ.get("RAY_memory_usage_threshold", "0.95")  # noqa: SIM112


def _survey_node(cpus: float) -> dict[str, Any]:
    """Its `devices`, and the versions of its `packages`. Empty if it has no framework."""
    _settle_on_node(cpus)
    try:
        devices = [device.model_dump(mode="json") for device in list_all_devices()[0]]
    except JobError:
        return {}
    packages = {name: found.version() for name, found in installed(search_path(None)).items()}
    return {"devices": devices, "packages": packages} if devices else {}


class _WorkerOnNode:
    """An actor around the same worker as on one machine, which stops when the actor's process
    does. A task could only be killed; this can be asked to stop, and still gives its report."""

    def __init__(self, order: dict[str, Any], cpus: float) -> None:
        _settle_on_node(cpus)
        if order["spec"]["root"] != ".":
            # Ray has unpacked the project here.
            order["spec"]["root"] = here = str(Path.cwd().resolve())
            order["allowed"].append(here)
        self._child = Child("batchfit_service._running.worker", order)

    def events(self) -> Iterator[dict[str, Any]]:
        yield {}  # it has been placed
        yield from self._child.events()

    def stop(self) -> None:
        self._child.stop()


def _watch_nodes(parent: Parent) -> None:
    # Recent Ray shows every GPU to a task that asks for none; older Ray must be told to.
    variables = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0", **_KEEP_THREADS}
    options = {"num_cpus": 0, "runtime_env": {"env_vars": variables}}
    listing = ray.remote(max_retries=0, **options)(_survey_node)
    asked: dict[str, Any] = {}
    known: dict[str, dict[str, Any]] = {}
    sent, started = None, time.monotonic()
    asked_at: dict[str, float] = {}
    while not parent.has_stopped.wait(0 if sent is None and not asked else _LOOK_EVERY_SECONDS):
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        for node_id in [
            n for n in known if not known[n] and time.monotonic() > asked_at[n] + _ASK_AGAIN_SECONDS
        ]:
            del asked[node_id], known[node_id]
        for node_id in alive.keys() - asked.keys():
            asked_at[node_id] = time.monotonic()
            cpus = alive[node_id]["Resources"].get("CPU", 0)
            asked[node_id] = listing.options(label_selector={_NODE_LABEL: node_id}).remote(cpus)
        for node_id in alive.keys() - known.keys():
            if ray.wait([asked[node_id]], timeout=0)[0]:
                known[node_id] = _result_or_nothing(asked[node_id], alive[node_id])
        nodes = dict(
            _describe(alive[node_id], known[node_id]) for node_id in alive if node_id in known
        )
        is_early = time.monotonic() < started + _ASK_AGAIN_SECONDS
        has_devices = any(node["devices"] for node in nodes.values())
        if sent is None and alive.keys() - known.keys() and (is_early or not has_devices):
            continue  # the first report is of the whole cluster, unless one node is slow
        if nodes != sent:
            parent.send(nodes=(sent := nodes))


def _result_or_nothing(reference: Any, node: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(ray.get(reference))
    except ray.exceptions.RayError as error:
        logging.warning("node %s cannot run batchfit: %s", node["NodeManagerHostname"], error)
        return {}


def _describe(node: dict[str, Any], survey: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Only what the node offers to Ray can be placed on."""
    cpus, gpus = (node["Resources"].get(name, 0) for name in ("CPU", "GPU"))
    offered = [
        device
        for device in survey.get("devices", [])
        if (
            cpus
            if device["kind"] in SHARING_THE_HOST
            else int(device["id"].partition(":")[2]) < gpus
        )
    ]
    name = f"{node['NodeManagerHostname']}-{node['NodeID'][:6]}"
    names = {(d["framework"], d["name"]) for d in offered if d["kind"] not in SHARING_THE_HOST}
    is_mixed = len(names) > len({framework for framework, _ in names})
    return name, {
        "id": node["NodeID"],
        "cpus": cpus,
        "unlike_cards": gpus * is_mixed,
        "devices": offered,
        "packages": survey.get("packages", {}),
    }


def _run_on_node(parent: Parent) -> None:
    place, order = parent.order, parent.order["run"]
    is_host = place["kind"] in SHARING_THE_HOST
    # Ray shows a task its first GPU as number 0.
    order["device"] = place["kind"] if is_host else f"{place['kind']}:0"
    gpus = 0 if is_host else order["gpus"]
    if not is_host and place["unlike_cards"]:
        # Ray could hand out the wrong one of them, so all are held.
        order["device"], gpus = place["device"], place["unlike_cards"]
    # A restart would replay the stream; the service resumes from stored trials instead.
    actor = ray.remote(max_restarts=0, max_concurrency=2)(_WorkerOnNode).options(
        num_cpus=place["cpus"] if is_host else 0,
        num_gpus=gpus,
        label_selector={_NODE_LABEL: place["node"]},
        runtime_env={"env_vars": _KEEP_THREADS},
    )
    worker, is_placed = actor.remote(order, place["cpus"] or 0), threading.Event()
    threading.Thread(target=_end_when_over, args=[parent, worker, is_placed], daemon=True).start()
    for reference in worker.events.remote():
        is_placed.set()
        parent.send(**ray.get(reference))
    _leave(worker)


def _end_when_over(parent: Parent, worker: Any, is_placed: threading.Event) -> None:
    """An actor that still waits for its node or its resources would otherwise wait for ever."""
    patience, node_id = parent.order["run"]["device_wait"], parent.order["node"]
    deadline = time.monotonic() + patience
    with contextlib.suppress(Exception):
        while not parent.has_stopped.wait(_LOOK_EVERY_SECONDS):
            if not any(node["NodeID"] == node_id and node["Alive"] for node in ray.nodes()):
                parent.send(lost="its node was lost")
                break
            if not is_placed.is_set() and time.monotonic() > deadline:
                cause = f"other Ray work held the node's {parent.order['kind']} for {patience:g} s"
                parent.send(error={"code": "no_node", "message": f"{cause}; free it, and rerun"})
                break
        if parent.has_stopped.is_set() and is_placed.is_set():
            worker.stop.remote()
            time.sleep(_LAST_REPORT_SECONDS)  # cut short when the events end
    _leave(worker)


def _leave(worker: Any) -> None:
    with contextlib.suppress(Exception):
        ray.kill(worker)
        time.sleep(_CANCEL_SECONDS)  # for the request to leave
    os._exit(0)


def _how_to_join(address: str) -> str:
    """A driver connects through a Ray node on its own machine."""
    join = f"ray start --address {'HOST:6379' if address == 'auto' else address}"
    return f"If this machine is not one of its nodes, run `{join} --num-cpus 0 --num-gpus 0`"


def main() -> None:
    parent = Parent()
    run = parent.order.get("run")
    root = run["spec"]["root"] if run else "."
    if root != ".":
        # A project's data is often in its .gitignore.
        os.environ["RAY_RUNTIME_ENV_IGNORE_GITIGNORE"] = "1"
    try:
        ray.init(
            parent.order["address"],
            runtime_env={} if root == "." else {"working_dir": root},
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
        _run_on_node(parent) if run else _watch_nodes(parent)
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        if not ray.is_initialized():
            cause = f"{cause.rstrip('.')}. {_how_to_join(parent.order['address'])}"
        parent.send(problem=cause, lost=f"Ray failed ({cause})")


if __name__ == "__main__":
    main()
