"""Wrote stored/. It runs with the second release's packages, tests/ and tests/projects/stand_in on
PYTHONPATH."""

import json
import shutil
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import batchfit
from running_service import serving
from support import REPOSITORY, stand_in

SCRIPT = """\
import argparse, sys
import torch
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
for flag in ("--hub-token", "--db", "--crash"):
    parser.add_argument(flag)
args = parser.parse_args()
print(sys.argv, vars(args))
if args.crash:
    raise ConnectionError(f"cannot reach {args.db}")
model = torch.nn.Linear(8, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
data = TensorDataset(torch.randn(4000, 8), torch.randint(2, (4000,)))
for epoch in range(500):
    for x, y in DataLoader(data, args.batch_size):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
"""
ROOT = Path("/tmp/batchfit-project")
ARGV = ["--hub-token", "hf_MadeUp0123456789abcdefg", "--db=postgresql://u:tr0ub4dor@db.invalid/x"]


def script(*more, **keys):
    model = {"source": "script:train.py", "argv": [*ARGV, *more]}
    limits = {"min_batch_size": 16, "max_batch_size": 16}
    return {"model": model, "root": str(ROOT), "device": "cpu", "limits": limits, **keys}


ANSWERED = [
    stand_in({}, 2, device="cuda"),
    stand_in({}, 2, device="cuda", baseline={"batch_size": 32}),
    stand_in({"launch": 10}, 2, device="all", baseline={"batch_size": 32, "dtype": "fp32"}, seed=1),
    script(),
]


def write(name, text):
    for own, neutral in ((sys.prefix, "/usr"), (sys.base_prefix, "/usr"), (REPOSITORY, "/project")):
        text = text.replace(str(own), neutral)
    text = text.replace(f'"{socket.gethostname()}"', '"host"')
    Path(__file__).with_name("stored").joinpath(name).write_text(text + "\n")


ROOT.mkdir()
(ROOT / "train.py").write_text(SCRIPT)
write("report_script.json", batchfit.tune(script()).model_dump_json())
write("report_crashed.json", (crashed := batchfit.tune(script("--crash=1"))).model_dump_json())
with tempfile.TemporaryDirectory() as home:
    with serving(Path(home), "--allow-code", ROOT, STAND_IN_CARD="Stand-in A100") as service:
        client, pairs = service.client, []
        for number, spec in enumerate(ANSWERED):
            client.submit(spec, idempotency_key=f"key {number}").wait()
            answer = client.lookup(spec, accept_busy=True)
            pairs.append({"spec": spec, "answer": answer.model_dump(mode="json")})
        list(client.submit(script("--crash=1")).events())
        client.publish(crashed)
        client.submit(script(name="queued"))
    write("answers.json", json.dumps(pairs))
    with closing(sqlite3.connect(f"{home}/batchfit.db")) as database:
        write("database.sql", "\n".join(database.iterdump()))
shutil.rmtree(ROOT)
