"""Flags, placeholders and the descriptor of a script, without running one."""

import re
import shlex
import subprocess
import sys

import pytest

import batchfit
from batchfit import BatchfitError, Spec, SpecError
from batchfit._descriptor.documents import parse_document
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.settings.arguments import spelled, with_value
from batchfit._search.bench import Point
from batchfit_cli._app import app
from batchfit_probe.scripts.flags import batch_candidates
from batchfit_probe.scripts.messages import Flag
from batchfit_service._api.problems import ApiError
from batchfit_service._api.trust import admit

_AWKWARD = ["a=\xa0b", "a:\xa0b", "a\xa0=b", "a\x85b", "a\u2028 b", "\x7f", "\U0001f600", ""]


def flags(names):
    return [Flag([f"--{name}"], None if "gpu" in name else 8, True) for name in names.split()]


def setup_of(root, argv, **keys):
    spec = Spec.load({"model": {"source": "script:it's.py", "argv": argv}, "root": root, **keys})
    return ScriptLauncher(spec.model_dump(mode="json"))


def line_of(setup):
    return setup.line(setup.as_it_trains(Point(24, "as-is"), 1, None), is_here=True)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("batch-size test-batch-size log-every-n-batch num_batches", "batch-size"),
        ("batchSize testBatchSize nz", "batchSize"),
        ("bs val_bs b", "bs"),
        ("b_sz emb_size", "b_sz"),
        ("device_batch_size total_batch_size", "device_batch_size"),
        ("train.batch eval.batch", "train.batch"),
        (
            "per_device_train_batch_size per_device_eval_batch_size per_gpu_train_batch_size",
            "per_device_train_batch_size",
        ),
        ("batch_size micro_batch_size", "batch_size micro_batch_size"),
        ("eval_batch_size epochs", ""),
    ],
)
def test_the_training_flag_is_told_by_its_name(names, expected):
    assert [flag.name[2:] for flag in batch_candidates(flags(names), True)] == expected.split()


@pytest.mark.parametrize(
    ("argv", "goes_first", "expected"),
    [
        ("--lr 1", False, "--lr 1 --size 4"),
        ("-s 8 --lr 1", False, "-s 4 --lr 1"),
        ("--size=8 -s16", False, "--size=4 -s4"),
        ("a -- --size 8", False, "a --size 4 -- --size 8"),
        ("train --lr 1", True, "--size 4 train --lr 1"),
    ],
)
def test_the_flag_is_set_where_it_stands(argv, goes_first, expected):
    flag = Flag(["-s", "--size"], 8, True, goes_first=goes_first)
    assert with_value(argv.split(), flag, "4") == expected.split()


@pytest.mark.parametrize(
    ("flag", "texts", "expected"),
    [
        (None, set(), "fp32 bf16"),
        (None, {"float32", "bfloat16"}, "float32 bfloat16"),
        (Flag(["--p"], "no", False, ["no", "fp16", "bf16"]), set(), "no bf16"),
        (Flag(["--p"], 32, True), set(), "32-true bf16-mixed"),
        (Flag(["--p"], "float32", False), {"mixed_float16"}, "float32 mixed_bfloat16"),
    ],
)
def test_a_dtype_is_spelled_as_the_script_spells_it(flag, texts, expected):
    assert [spelled(dtype, flag, texts) for dtype in ("fp32", "bf16")] == expected.split()


def test_a_single_letter_is_told_by_its_variable():
    named = [Flag(["-n"], 8, True, variable="batch_size"), Flag(["-b"], 2, True, variable="beams")]
    assert batch_candidates(named, True) == named[:1]


def test_the_command_reaches_the_script_word_for_word(tmp_path):
    (root := tmp_path / "a $folder").mkdir()
    (root / "it's.py").write_text("import shlex, sys; print(shlex.join(sys.argv[1:]))")
    argv = ["--note", 'a "b" $(c) `d`; e', "", '{"x": {batch_size}}', "bs={batch_size}"]
    command = line_of(setup_of(root, argv))
    printed = subprocess.check_output(command, shell=True, text=True)
    assert shlex.split(printed) == [*argv[:3], '{"x": 24}', "bs=24"]
    assert sys.executable in command or " python " in command


@pytest.mark.parametrize(
    ("word", "passed"),
    [
        *((word, word) for word in ("runs/{date}", "{date}", "{type}", "--name={batch}")),
        *((word, word) for word in ("{checkpoint}", "{epoch}-bs={batchsize}", "{hello!}")),
        ("runs/${batch_size}/${dtype}", "runs/${batch_size}/${dtype}"),
        ("{batch_size!}-{batch_size}", "{batch_size}-24"),
        ("{dtype!}{compile!}{learning_rate!}", "{dtype}{compile}{learning_rate}"),
        ("{batchsize!}", "{batchsize}"),
        ("{batch_size!!}", "{batch_size!}"),
        ('{"a": {"b": {batch_size}}}', '{"a": {"b": 24}}'),
    ],
)
def test_a_scripts_own_templates_reach_it(tmp_path, word, passed):
    setup = setup_of(tmp_path, ["--bs", "{batch_size}", word])
    assert setup.as_given(omits=False).argv[2] == passed.replace("24", "8")
    assert setup.at(Point(24, "as-is"), 1).argv == ["--bs", "24", passed]
    assert shlex.split(line_of(setup))[-1] == passed


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model": "script:torchrun train.py"}, "in `model.launcher`"),
        ({"model": "script:-m torch.distributed.run"}, "in `model.launcher`"),
        ({"model.launcher": "torchrun --nnodes 2"}, "processes of one machine"),
        ({"model.launcher": "accelerate launch --num_machines=2"}, "processes of one machine"),
        ({"model.launcher": "deepspeed"}, "with FSDP in place of stage 3"),
        ({"model.launcher": "accelerate launch --use_deepspeed"}, "with FSDP in place of stage 3"),
        ({"model.launcher": "mpirun -n 2"}, "start the script with torchrun"),
        ({"model.launcher": "torchrun train.py"}, "put that in `model.source`"),
        ({"model.launcher": "torchrun", "objective": "learning"}, "a race trains in one process"),
        ({"model": "script:train.py --lr 1"}, "put its arguments in argv"),
        ({"model.argv": "--bs {batchsize}"}, "did you mean 'batch_size'"),
        ({"model.argv": "data.bs={Batch-Size}"}, "write {Batch-Size!}"),
        ({"model.argv": "--lr {lerning_rate}"}, "did you mean 'learning_rate'"),
        ({"model.argv": "--precision={dtpye}"}, "did you mean 'dtype'"),
        ({"model.settings": {"batchsize": "c.yaml:n"}}, "did you mean 'batch_size'"),
        ({"model": "script:train.ipynb", "model.argv": "-x"}, "a notebook takes no arguments"),
        ({"optimizer": "sgd"}, "is up to the script"),
        ({"limits.latency_ms": 5}, "inside a script's loop"),
        ({"model": "timm:resnet18", "model.argv": ["a"]}, "for a script: source only"),
    ],
)
def test_keys_that_a_script_cannot_take_are_refused(keys, words):
    with pytest.raises(SpecError) as caught:
        Spec.load("train.py", keys)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("torchrun --nproc_per_node 2 train.py", "`batchfit tune -- torchrun --nproc_per_node 2"),
        ("-- torchrun --nproc_per_node 2", "names no script"),
        ("a.py -- torchrun a.py", "name the script once"),
        ("train.py --data data/", "go after --"),
        ("train.py -- --tag caf\udce9", r"'caf\\xe9' holds a byte that is not UTF-8"),
        ("caf\udce9.py", "not UTF-8"),
        ("train.py --set name=caf\udce9", "not UTF-8"),
    ],
)
def test_the_command_line_explains_a_line_that_it_cannot_take(line, words):
    with pytest.raises(BatchfitError, match=words):
        app(["tune", *line.split()])


@pytest.mark.parametrize(
    ("line", "source", "argv"),
    [
        (
            "a.py --time 1m -- --lr 1e3 0.10 'é \"b' -- true",
            "a.py",
            "--lr 1e3 0.10 'é \"b' -- true",
        ),
        ("-m a.b -- x.yaml", "-m a.b", "x.yaml"),
        ("python a.py", "a.py", ""),
        ("a.py -- " + shlex.join(_AWKWARD), "a.py", shlex.join(_AWKWARD)),
        ("--time 1m -- python3 a.py --help", "a.py", "--help"),
        ("--time 1m -- torchrun --nproc-per-node=2 a.py -m b.py", "a.py", "-m b.py"),
        ("-- accelerate launch --config_file f.yaml -m a.b x.yaml", "-m a.b", "x.yaml"),
        ("--html r.json -- python -m torch.distributed.run --standalone a.py", "a.py", ""),
    ],
)
def test_the_command_line_hands_over_the_scripts_words_as_typed(monkeypatch, line, source, argv):
    class Asked(Exception):
        pass

    def tune(spec, **_):
        raise Asked(spec.model)

    monkeypatch.setattr("batchfit.tune", tune)
    with pytest.raises(Asked) as caught:
        app(["tune", *shlex.split(line)])
    (model,) = caught.value.args
    assert (model.source, model.argv) == (f"script:{source}", shlex.split(argv))
    launcher = line.partition("-- ")[2].partition(f" {source}")[0]
    assert model.launcher == (launcher.split() if re.search("torch|accel", launcher) else [])


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".yaml", "model:\n\xa0\xa0argv:\xa0[WORDS]"),
        (".json", '{"model":\xa0{"argv": [WORDS]}}'),
        (".toml", "model.argv\xa0=\xa0[WORDS]"),
    ],
)
def test_a_descriptor_keeps_the_no_break_spaces_within_arguments(suffix, text):
    words = ", ".join(f'"{word}"' for word in _AWKWARD[:3])
    document = parse_document(text.replace("WORDS", words).encode(), suffix)
    assert document == {"model": {"argv": _AWKWARD[:3]}}


@pytest.mark.parametrize("file", ["conf.yml", "../conf.yaml"])
def test_a_settings_file_that_is_missing_or_outside_is_refused_at_once(tmp_path, file):
    (root := tmp_path / "project").mkdir()
    for own in (root / "train.py", root / "conf.yaml", tmp_path / "conf.yaml"):
        own.touch()
    with pytest.raises(SpecError, match=f"there is no file {file} within"):
        batchfit.tune("train.py", root=root, model={"settings": {"batch_size": f"{file}:size"}})


def test_a_working_folder_whose_name_is_not_utf8_is_refused(tmp_path, monkeypatch):
    try:
        (folder := tmp_path / "caf\udce9").mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    (folder / "train.py").touch()
    monkeypatch.chdir(folder)
    with pytest.raises(SpecError, match=r"root: .*caf\\xe9' holds a byte that is not UTF-8"):
        app(["tune", "train.py"])


@pytest.mark.parametrize(
    ("source", "word"),
    [
        *(("train.py", word) for word in ("../out", "--out=/etc", "-o/etc", "a=[b,~/c]")),
        *((source, "a") for source in ("../train.py", "-m pip", "notes.txt")),
    ],
)
def test_over_rest_a_script_and_its_paths_lie_in_an_allowed_folder(tmp_path, source, word):
    (allowed := tmp_path / "allowed").mkdir()
    for file in (allowed / "train.py", allowed / "notes.txt", tmp_path / "train.py"):
        file.touch()
    inside = Spec.load("train.py", {"model.argv": ["--data", "data/", f"--out={allowed}/x"]})
    assert admit(inside, [allowed]).root == str(allowed)
    for folders, spec in (
        ([], inside),
        ([allowed], Spec.load(f"script:{source}", {"model.argv": [word]})),
    ):
        with pytest.raises(ApiError) as caught:
            admit(spec, folders)
        assert caught.value.code == "not_allowed"


def test_a_python_of_another_version_becomes_the_interpreter(monkeypatch):
    def tune(spec, **_):
        raise LookupError(spec.interpreter)

    monkeypatch.setattr("batchfit.tune", tune)
    with pytest.raises(LookupError, match=r"^python3\.10$"):
        app(["tune", "--", "python3.10", "a.py"], standalone_mode=False)
