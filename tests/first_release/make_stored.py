"""Wrote stored/. It runs in a checkout of the first release only, with that checkout's packages,
tests/ and tests/projects/stand_in on PYTHONPATH."""

import json
import os
import re
import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from batchfit._fingerprint import fingerprint, question_key, workload_id

import batchfit
from running_service import serving
from support import REPOSITORY, stand_in

ANSWERED = [
    stand_in({}, 2, device="cuda"),
    stand_in({"launch": 10}, 2, device="cuda", baseline={"batch_size": 32}),
    stand_in({}, 2, device="cuda", mode="infer", baseline={"batch_size": 2}, price_per_hour=1),
]
RESNET = {"model": "torchvision:resnet18"}
QUESTIONS = [
    RESNET,
    RESNET | {"baseline": {"batch_size": 32}},
    RESNET | {"baseline": {"batch_size": 32, "dtype": "bf16"}, "dtypes": "bf16,fp32"},
    RESNET | {"baseline": {"batch_size": 64}, "limits": {"memory": "8GiB", "time": "1m"}},
    RESNET | {"mode": "infer", "runtime": "tvm", "limits": {"latency_ms": 20, "headroom": 0}},
    RESNET | {"objective": "largest", "sampler": "tpe", "compile": True, "tolerance": 0, "seed": 1},
    RESNET | {"dataset": {"inputs": "3x64x64", "classes": 10}, "optimizer": "sgd", "loss": "mse"},
    RESNET | {"world_size": 2, "limits": {"effective_batch_size": 128, "multiple_of": 8}},
    {"model": {"source": "timm:resnet18", "args": {"num_classes": "10", "pretrained": True}}},
    {"model": {"source": "hf:made/up", "task": "embedding", "args": {"revision": "main"}}},
    {"model": "python:m.py:build", "root": "/project", "dataset": {"source": "npz:d.npz"}},
    {"model": "keras:MobileNet", "interpreter": "/project/python", "root": "/project"},
]
DEVICE = {"id": "cpu", "kind": "cpu", "name": "CPU", "framework": "torch", "framework_version": "2"}


def write(name, text):
    text = text.replace(str(REPOSITORY), "/project")
    text = text.replace(f'"{socket.gethostname()}"', '"host"')
    Path(__file__).with_name("stored").joinpath(name).write_text(text + "\n")


def keys(descriptor):
    spec = batchfit.Spec.load(descriptor)
    key = question_key(spec, batchfit.Device(**DEVICE))
    return {"fingerprint": fingerprint(key, None), "workload_id": workload_id(spec, None)}


pins = ",\n".join(json.dumps({"spec": spec, "device": DEVICE} | keys(spec)) for spec in QUESTIONS)
write("fingerprints.json", f"[{pins}]")
os.chdir(REPOSITORY)
os.environ["STAND_IN_CARD"] = "Stand-in A100"
limits = {"max_batch_size": 2}
for name, report in {
    "torch": batchfit.tune("examples/own_model/job.yaml", limits=limits, dtypes="fp32"),
    "two_devices": batchfit.tune(stand_in({}, 2, device="all")),
    "failed": batchfit.tune(stand_in({"memory": 99999}, 2, device="cuda")),
}.items():
    write(f"report_{name}.json", re.sub(r'"/[^"]*/site-packages', '"', report.model_dump_json()))
with tempfile.TemporaryDirectory() as home:
    with serving(Path(home)) as service:
        for number, spec in enumerate(ANSWERED):
            service.client.submit(spec, idempotency_key=f"key {number}").wait()
        answers = [service.client.lookup(spec).model_dump(mode="json") for spec in ANSWERED]
    pairs = zip(ANSWERED, answers, strict=True)
    write("answers.json", json.dumps([{"spec": spec, "answer": answer} for spec, answer in pairs]))
    with closing(sqlite3.connect(f"{home}/batchfit.db")) as database:
        write("database.sql", "\n".join(database.iterdump()))
