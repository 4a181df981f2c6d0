"""Starts its own ranks, through torch.multiprocessing.spawn or with a Process for each."""

import socket
import sys

import torch.distributed as dist
import torch.multiprocessing as mp
from ddp import parser, train


def work(rank, port, args):
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    train(args)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser.add_argument("--by-hand", action="store_true")
    arguments = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = free.getsockname()[1], arguments
    if not arguments.by_hand:
        mp.spawn(work, shared, nprocs=2)
        sys.exit()
    processes = [mp.Process(target=work, args=(rank, *shared)) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
