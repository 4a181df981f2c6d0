"""DistributedDataParallel or FSDP under a launcher, with the habits that such scripts have."""

import argparse
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--lr", type=float, default=0.02)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--samples", type=int, default=8192)
parser.add_argument("--total", action="store_true", help="the ranks share the batch size")
parser.add_argument("--shard", action="store_true")
parser.add_argument("--pause", type=float, default=0.002, help="a step's fixed cost, in seconds")
parser.add_argument("--slow-rank", type=int)
parser.add_argument("--late-mib", type=int, default=0, help="for the last rank's last epoch")
parser.add_argument("--fault", nargs=3, metavar=("KIND", "RANK", "STEP"))


def fail(kind):
    if kind == "oom":
        raise torch.OutOfMemoryError("CUDA out of memory")
    if kind in ("error", "left"):
        raise ValueError("a bad sample")
    if kind == "exit":
        os._exit(3)
    if kind in ("SIGSEGV", "SIGKILL", "SIGSTOP"):
        os.kill(os.getpid(), getattr(signal, kind))
    while True:
        time.sleep(0 if kind == "spin" else 60)


def wrapped(model, is_sharded):
    if not is_sharded:
        return torch.nn.parallel.DistributedDataParallel(model)
    from torch.distributed.fsdp import fully_shard

    for part in (*(layer for layer in model if isinstance(layer, torch.nn.Linear)), model):
        fully_shard(part)
    return model


def train(args):
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    rows = torch.randn(args.samples, 16)
    data = TensorDataset(rows, (rows[:, 0] > 0) + 2 * (rows[:, 1] > 0))
    size = args.batch_size // world if args.total else args.batch_size
    loader = DataLoader(data, size, sampler=DistributedSampler(data))
    widths = zip((16, *[args.width] * 4), (*[args.width] * 4, 4), strict=True)
    layers = [part for pair in widths for part in (torch.nn.Linear(*pair), torch.nn.GELU())]
    model = wrapped(torch.nn.Sequential(*layers[:-1]), args.shard)
    optimizer, step = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9), 0
    for epoch in range(args.epochs):
        loader.sampler.set_epoch(epoch)
        is_late = (epoch, rank) == (args.epochs - 1, world - 1)
        kept = torch.ones(args.late_mib * is_late, 2**18)
        for x, y in loader:
            step += 1
            time.sleep(args.pause + 0.01 * (rank == args.slow_rank))
            try:
                if args.fault and args.fault[1:] == [str(rank), str(step)]:
                    fail(args.fault[0])
                loss = torch.nn.functional.cross_entropy(model(x), y)
            except torch.OutOfMemoryError:
                continue
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if rank == 0 and step % 300 == 0:
                Path("log.txt").write_text(f"{step} {loss.item()} {len(kept)}")
        dist.all_reduce(loss.detach())
    if rank == 0:
        torch.save(step, "steps.pt")
    dist.barrier()
    # What rank 0 wrote, every rank must see.
    print("steps", torch.load("steps.pt"))


if __name__ == "__main__":
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    try:
        train(arguments)
    except ValueError:
        if arguments.fault[0] != "left":
            raise
        time.sleep(60)
    dist.destroy_process_group()
