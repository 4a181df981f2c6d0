"""A script that needs its secrets, and prints them in every way that it can."""

import hashlib

TOKEN, PASSWORD = "hf_MadeUp0123456789abcdefg", "tr0ub4dor"
ARGV = ["--hub-token", TOKEN, f"--db=postgresql://u:{PASSWORD}@db.invalid/x"]
NEW_TOKEN = "hf_Qwxzvk9876543210zyxwvu"
NEW_ARGV = [ARGV[0], NEW_TOKEN, ARGV[2]]
_ACCEPTED = [hashlib.sha256(f"{t}{ARGV[2][5:]}".encode()).hexdigest() for t in (TOKEN, NEW_TOKEN)]
_SCRIPT = f"""\
import argparse, hashlib, os, sys, time
import torch
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--epochs", type=int, default=5)
for flag in ("--hub-token", "--db", "--crash"):
    parser.add_argument(flag)
args = parser.parse_args()
assert hashlib.sha256((args.hub_token + args.db).encode()).hexdigest() in {_ACCEPTED}, "denied"
print(sys.argv, vars(args))
for piece in ("in pieces: ", args.hub_token[:9], args.hub_token[9:], "\\n"):
    os.write(1, piece.encode())
    time.sleep(0.02)
if args.crash:
    raise ConnectionError(f"cannot reach {{args.db}}")
model = torch.nn.Linear(8, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
data = TensorDataset(torch.randn(4000, 8), torch.randint(2, (4000,)))
for epoch in range(args.epochs):
    for x, y in DataLoader(data, args.batch_size):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
"""


def script_job(root, *more, argv=ARGV, **keys):
    """Writes the script into `root`, and gives its descriptor."""
    root.mkdir(exist_ok=True)
    (root / "train.py").write_text(_SCRIPT)
    model = {"source": "script:train.py", "argv": [*argv, *more]}
    limits = {"min_batch_size": 16, "max_batch_size": 16}
    return {"model": model, "root": str(root), "device": "cpu", "limits": limits, **keys}


def leaks(text):
    return [part for part in (TOKEN[3:9], NEW_TOKEN[3:9], PASSWORD) if part in text]


def leaking_files(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if leaks(file.read_bytes().decode("latin-1"))]
