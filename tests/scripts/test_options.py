"""A script switches its own options on, through placeholders."""

import pytest

import batchfit
from batchfit._process.settings.arguments import with_option
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts.messages import Flag

pytestmark = pytest.mark.xdist_group("script options")
_EVERY = (
    "--channels-last {channels_last} --fused={fused_optimizer} --recompute {checkpointing} "
    "--threads {threads}"
)


@pytest.mark.parametrize(
    ("argv", "flags", "off", "on"),
    [
        ("--c {compile} -x", [Flag(["-n"], 1, True)], "-x", "--c -x"),
        ("--c {compile}", [Flag(["--c"], 0, True)], "--c 0", "--c 1"),
        ("--c {compile}", [Flag(["--c"], "no", False, ["yes", "no"])], "--c no", "--c yes"),
        ("--c {compile}", [], "--c False", "--c True"),
        ("--c={compile}", [Flag(["-n"], 1, True)], "--c=False", "--c=True"),
        ("model.c={compile}", [], "model.c=False", "model.c=True"),
    ],
)
def test_a_switch_is_spelled_as_its_flag_takes_it(argv, flags, off, on):
    spelled = [with_option(argv.split(), "compile", value, flags) for value in (False, True)]
    assert spelled == [off.split(), on.split()]


@pytest.mark.long
def test_each_option_is_seen_in_the_script(project_of):
    with project_of("switches.py").bench(_EVERY) as bench:
        bench.load()
        bench.warm_up(plain := Point(4, "as-is"), 1, "option")
        assert bench.command(plain, 1).endswith(
            "switches.py --fused=0 --recompute no --batch-size 4"
        )
        on = {"channels_last": True, "checkpointing": True, "fused_optimizer": True, "threads": 2}
        bench.warm_up(point := plain._replace(options=tuple(on.items())), 1, "option")
        block = bench.run(2)
        assert block.samples == 4 * block.steps >= 8
        assert "--channels-last --fused=1 --recompute yes --threads 2" in bench.command(point, 1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("argv", "name", "words"),
    [
        ("--ignored {channels_last}", "channels_last", "--ignored took no effect"),
        ("--ignored {fused_optimizer}", "fused_optimizer", "no fused kernel ran"),
        ("--ignored {checkpointing}", "checkpointing", "nothing was computed again"),
        ("--ignored {compile}", "compile", "nothing was compiled"),
        ("--careless {channels_last}", "channels_last", "also when --careless is off"),
    ],
)
def test_a_flag_that_does_not_switch_is_found_out(project_of, argv, name, words):
    with project_of("switches.py").bench(argv) as bench:
        bench.load()
        bench.warm_up(Point(4, "as-is"), 1, "option")
        with pytest.raises(Failure, match=words):
            bench.warm_up(Point(4, "as-is", ((name, True),)), 1, "option")


@pytest.mark.long
def test_the_command_has_the_options_that_won(project_of):
    argv = "--channels-last {channels_last} --ignored {compile}"
    limits = {"min_batch_size": 4, "max_batch_size": 4}
    best = batchfit.tune(
        project_of("switches.py").spec(argv, device="cpu", limits=limits)
    ).recommendation
    assert (best.options, best.confirmed) == ({"channels_last": True}, True)
    assert best.command.endswith("switches.py --channels-last --batch-size 4")
    assert [found.outcome for found in best.option_results] == ["on", "failed"]
