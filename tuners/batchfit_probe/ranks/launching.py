"""Starts the ranks as the user's launcher would, but within the probe's process group and guard.

torchrun itself would put each in a session of its own, which ending the group would miss.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import socket
import subprocess
import sys
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from batchfit_probe import launchers
from batchfit_probe.devices import process_memory
from batchfit_probe.hooks import wrap
from batchfit_probe.launchers import value_of
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.ranks import fake_group
from batchfit_probe.ranks.following import Follower
from batchfit_probe.ranks.leading import Leader

_ENTRY = str(Path(__file__).parents[1] / "launch.py")
_LOOPBACK = "127.0.0.1"


class _Asked(NamedTuple):
    """What a launcher would do."""

    processes: int
    variables: dict[str, str]


class _Launched(BaseException):
    """Stops accelerate where it would start its processes."""


def start_ranks(leader: Leader, gpus: int | None) -> tuple[list[str], int | None]:
    """Gives rank 0's arguments and, if the others are only pretended, the number of all ranks.
    `gpus` are those that are visible; None on a CPU."""
    launch, argv = leader.order.launch, leader.order.argv
    if not launch.launcher and not launch.pretends_ranks:
        return argv, None
    if leader.order.framework != "torch":
        raise refusal("launcher", "only a PyTorch script can have a launcher; leave it out")
    asked = _asked(launch.launcher, gpus) if launch.launcher else _Asked(1, {})
    count, world = asked.processes, launch.world_size
    os.environ.update(asked.variables)
    if 1 < world < count:
        raise refusal("launcher", f"the launcher starts {count} processes; remove world_size")
    is_pretended = world > min(count, gpus or count)
    if not is_pretended and gpus is not None and count > gpus:
        cause = f"the launcher starts {count} processes, and this job has {gpus} GPU(s)"
        fix = f"start fewer, or add --set world_size={count} to estimate one rank's memory"
        raise refusal("device_not_found", f"{cause}; {fix}")
    if count == 1 and not is_pretended and "TORCHELASTIC_RUN_ID" not in asked.variables:
        return argv, None
    os.environ.update(_shared_variables(world if is_pretended else count))
    if is_pretended:
        fake_group.install(world)
    for rank in () if is_pretended else range(1, count):
        _start(leader, rank, _arguments(launch.launcher, rank, argv))
    os.environ.update(_own_variables(0))
    return _arguments(launch.launcher, 0, argv), world if is_pretended else None


def new_python(connection: Connection) -> list[str]:
    """The command of a rank that starts from nothing; it must inherit the connection."""
    return [sys.executable, _ENTRY, "rank", str(connection.fileno())]


def follow(descriptor: int) -> NoReturn:
    os.set_inheritable(descriptor, False)
    Follower(Connection(descriptor)).run_script()


def _start(leader: Leader, rank: int, argv: list[str]) -> None:
    def spawn(connection: Connection) -> tuple[int, Any]:
        environment, kept = os.environ | _own_variables(rank), [connection.fileno()]
        process = subprocess.Popen(new_python(connection), env=environment, pass_fds=kept)
        return process.pid, process.wait

    def fork(connection: Connection) -> tuple[int, Any]:
        pages = process_memory.resident_library_pages()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the only other thread is waiting for this one
            pid = os.fork()
        if not pid:
            process_memory.touch(pages)
            os.environ.update(_own_variables(rank))
            _tell_lightning(rank)
            Follower(connection).run_script()
        return pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    # A GPU's runtime does not survive a fork.
    may_fork = leader.order.launch.may_fork and leader.order.device_kind == "cpu"
    leader.add(rank, argv, fork if may_fork else spawn)


def _tell_lightning(rank: int) -> None:
    """It reads the rank as it is imported, which a fork is spared."""
    if module := sys.modules.get("lightning_utilities.core.rank_zero"):
        module.rank_zero_only.rank = rank


def _arguments(launcher: list[str], rank: int, argv: list[str]) -> list[str]:
    is_old = launchers.launcher_in(launcher) == launchers.TORCH_LAUNCH
    has_flag = is_old and value_of(launcher, "--use-env") is None
    return [f"--local-rank={rank}", *argv] if has_flag else argv


def _own_variables(rank: int) -> dict[str, str]:
    return dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank))


def _shared_variables(count: int) -> dict[str, str]:
    with socket.socket() as free:
        free.bind((_LOOPBACK, 0))
        port = free.getsockname()[1]
    interface = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return {
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(count)),
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": _LOOPBACK,
        "MASTER_PORT": str(port),
        **dict.fromkeys(("TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0"),
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "TORCHELASTIC_RUN_ID": "none",
        "GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", interface),
    }


def _asked(launcher: list[str], gpus: int | None) -> _Asked:
    if launchers.launcher_in(launcher) == launchers.ACCELERATE:
        return _asked_of_accelerate(launchers.own_arguments(launcher))
    word = value_of(launcher, "--nproc-per-node") or os.environ.get("PET_NPROC_PER_NODE", "1")
    named = {"cpu": os.cpu_count(), "auto": gpus or os.cpu_count(), "gpu": gpus, "xpu": gpus}
    if not (count := int(word) if word.isdecimal() else named.get(word)):
        fix = "give a number from 1 on"
        raise refusal("launcher", f"--nproc-per-node {word} starts no process here; {fix}")
    return _Asked(count, {"TORCHELASTIC_RUN_ID": "none"})


def _asked_of_accelerate(arguments: list[str]) -> _Asked:
    """Only accelerate knows which variables its flags and its settings file stand for."""
    try:
        command = importlib.import_module("accelerate.commands.launch")
    except ModuleNotFoundError:
        fix = "install it, or name its environment with --interpreter"
        raise refusal("missing_extra", f"the launcher is accelerate's; {fix}") from None
    found: list[_Asked | Failure] = []

    def stop(result: _Asked | Failure) -> NoReturn:
        found.append(result)
        raise _Launched

    def several(_: Any, args: Any) -> NoReturn:
        if str(args.nnodes) not in ("1", "1:1"):
            stop(refusal("launcher", launchers.ONE_MACHINE))
        stop(_Asked(int(args.nproc_per_node), os.environ | {"TORCHELASTIC_RUN_ID": "none"}))

    def one(_: Any, args: Any) -> NoReturn:
        words, variables = command.prepare_simple_launcher_cmd_env(args)
        cause = launchers.launcher_in(words) and launchers.why_refused(words)
        stop(refusal("launcher", cause) if cause else _Asked(1, variables))

    wrap(importlib.import_module("torch.distributed.run"), "run", several)
    wrap(command, "simple_launcher", one)
    wrap(
        command, "deepspeed_launcher", lambda *_: stop(refusal("launcher", launchers.NO_DEEPSPEED))
    )
    for name in ("tpu_launcher", "tpu_pod_launcher", "sagemaker_launcher"):
        wrap(command, name, lambda *_: stop(refusal("launcher", launchers.ONE_MACHINE)))
    with _accelerates_errors(), contextlib.suppress(_Launched):
        command.launch_command(command.launch_command_parser().parse_args([*arguments, "SCRIPT"]))
    if isinstance(found[0], Failure):
        raise found[0]
    return found[0]


@contextlib.contextmanager
def _accelerates_errors() -> Iterator[None]:
    try:
        yield
    except SystemExit:
        fix = "see `accelerate launch --help`"
        raise refusal("launcher", f"accelerate launch does not take these flags; {fix}") from None
    except Exception as error:
        raise refusal("launcher", f"accelerate launch refuses its settings: {error}") from None
