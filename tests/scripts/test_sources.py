"""An edit changes only its own value, in files as people save them."""

import ast
import json
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from batchfit._process.rewrites.autocast import autocast_edits
from batchfit._process.rewrites.options import loader_setting, option_setting
from batchfit._process.rewrites.precision import MixedPrecision
from batchfit._process.settings import finding, step_counts
from batchfit._process.settings.base import Invocation, KnownProgram, Unwritable
from batchfit._process.settings.literals import Keyword, literals_at
from batchfit._process.settings.script_refusals import missing
from batchfit._process.sources.files import ProjectFiles
from batchfit_probe.fast_forward.messages import StepCount
from batchfit_probe.loops.outline import Line, Outline
from batchfit_probe.options.base import Loader
from batchfit_probe.scripts.messages import FirstSteps, Flag
from batchfit_probe.scripts.notebook_shell import NotebookShell
from batchfit_probe.scripts.notebooks import as_python
from batchfit_probe.scripts.source import Script

QUICK = settings(max_examples=30, derandomize=True, deadline=None, database=None)
_NOTE = "größe = 32, 😀 batch_size: 32"
_PYTHON = f"""# {_NOTE}
TEXT = "{_NOTE}"; width = 32
class fit:
\tlayers, batch_size = "é", @  # {_NOTE}
\x0c
class test:
\tbatch_size: int = 32
"""


def notebook(split, **layout):
    outputs = [{"text": '"source": ["32"]'}]
    sources = (f"%env A=1\n!echo {_NOTE}", _PYTHON)
    code = ({"cell_type": "code", "outputs": outputs, "source": split(s)} for s in sources)
    return json.dumps({"cells": [{"cell_type": "raw", "source": ["n = 32"]}, *code]}, **layout)


FILES = {
    "c.py": _PYTHON,
    "c.yaml": f"# {_NOTE}\nwidth: &w 32\ntest: {{batch_size: *w}}\n"
    f"fit:\n  a: '{_NOTE}'\n  batch_size: &b @ # 32\n",
    "c.json": f'{{\n\t"a": "{_NOTE}",\n\t"test": {{"batch_size": 32}},\n'
    '\t"fit": {"b": [32], "batch_size":@}\n}\n',
    "c.toml": f"# {_NOTE}\nday = 2032-01-01\ntest = {{batch_size = 32}}\n"
    f'[fit]\na = "{_NOTE}"\nbatch_size\t= @ # 32\n',
    "c.ini": f"; {_NOTE}\n[test]\nbatch_size = 32\n[fit]\nbatch_size : @\n",
    "lines.ipynb": notebook(
        lambda s: [f"{n}\n" for n in s.split("\n")], indent=1, ensure_ascii=False
    ),
    "one_line.ipynb": notebook(str),
}


def project(root, name, content):
    (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    files = ProjectFiles(root)
    return files, files.read(name)


@pytest.mark.parametrize("name", FILES)
@QUICK
@given(
    newline=st.sampled_from(["\n", "\r\n"]),
    mark=st.sampled_from(["", "\ufeff"]),
    ends=st.booleans(),
    before=st.integers(1, 5000),
    after=st.integers(1, 5000),
)
def test_only_the_value_changes(tmp_path_factory, name, newline, mark, ends, before, after):
    text = mark + (FILES[name] if ends else FILES[name].rstrip("\n")).replace("\n", newline)
    files, file = project(tmp_path_factory.getbasetemp(), name, text.replace("@", str(before)))
    (place,) = literals_at(file, "fit.batch_size")
    (again,) = literals_at(file, place.reference.partition(":")[2])
    assert (place.value, again.scalar) == (before, place.scalar)
    changed = files.patched(place.change(Invocation([]), after).edits)
    assert changed == {name: text.replace("@", str(after)).encode()}
    assert "@" in text.split("\n")[int(place.where.partition(":")[2]) - 1]


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("c.py", "lr = 1e-3", lambda text: ast.literal_eval(text[5:])),
        ("c.yaml", "lr: 1.0e-3", lambda text: yaml.safe_load(text)["lr"]),
        ("c.json", '{"lr": 0.001}', lambda text: json.loads(text)["lr"]),
        ("c.toml", "lr = 1e-3", lambda text: tomllib.loads(text)["lr"]),
    ],
)
@QUICK
@given(rate=st.floats(1e-9, 100))
def test_a_rate_is_read_back_as_the_same_number(tmp_path_factory, name, text, read, rate):
    files, file = project(tmp_path_factory.getbasetemp(), name, text)
    changed = files.patched(literals_at(file, "lr")[0].change(Invocation([]), rate).edits)
    assert read(changed[name].decode()) == rate


def test_an_alias_of_another_value_is_replaced_by_itself(tmp_path):
    files, file = project(tmp_path, "c.yaml", "width: &n 32\nbatch_size: *n\n")
    edits = literals_at(file, "batch_size")[0].change(Invocation([]), 64).edits
    assert files.patched(edits)["c.yaml"] == b"width: &n 32\nbatch_size: 64\n"


def test_python_keeps_its_encoding(tmp_path):
    files, file = project(tmp_path, "c.py", b"# coding: latin-1\nx = '\xe9'; n = 32\n")
    edits = literals_at(file, "n")[0].change(Invocation([]), 64).edits
    assert files.patched(edits)["c.py"] == b"# coding: latin-1\nx = '\xe9'; n = 64\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(a=1, b=True)"),
        ("f(x, (y))  # z", "f(x, (y), a=1, b=True)  # z"),
        ("f(x, a=n + 2,)", "f(x, a=1, b=True,)"),
        ("f(x,\n  y)", "f(x,\n  y, a=1, b=True)"),
        ("f(\r\n\tx  # )\r\n)", "f(\r\n\tx,  # )\r\n\ta=1,\r\n\tb=True,\r\n)"),
        ("f(**k)\nk = {'a': 0}", "f(**{**k, 'a': 1}, b=True)\nk = {'a': 0}"),
    ],
)
def test_arguments_are_added_in_the_layout_of_the_call(tmp_path, before, after):
    files, file = project(tmp_path, "c.py", before)
    start = Invocation([])
    for name, value in (("a", 1), ("b", True)):
        start = Keyword(file, file.calls[0], name, None).change(start, value)
    assert files.patched(start.edits)["c.py"].decode() == after


def with_autocast(root, text, dtype, name="train.py"):
    """Each line is taken to do what it says: `net(`, `.backward(` or `.step(`."""
    files, file = project(root, name, text)
    stacks = (
        [[Line(name, n)] for n, line in enumerate(file.lines, 1) if word in line]
        for word in ("net(", ".backward(", ".step(", "SGD")
    )
    program = KnownProgram(Script(name, root), [], files, outline=Outline(*stacks))
    return files.patched(autocast_edits(program, "cuda", dtype))[name].decode()


_CLIPPED = """from torch import nn
o = SGD()
scaler = 1
# Trains.
def train():
  for x in d:
    y = net(x)

    cost = f(y)
    o.zero_grad()
    (cost / 2).backward()
    if due:
      nn.utils.clip_grad_norm_(p, 1)
      o.step()  # now
"""
_SCALED = """import torch
from torch import nn
o = SGD()
scaler = 1
grad_scaler = torch.amp.GradScaler("cuda")


# Trains.
def train():
  for x in d:
    with torch.autocast("cuda", dtype=torch.float16):
      y = net(x)

      cost = f(y)
    o.zero_grad()
    grad_scaler.scale(cost / 2).backward()
    if due:
      grad_scaler.unscale_(o)
      nn.utils.clip_grad_norm_(p, 1)
      grad_scaler.step(o)  # now
      grad_scaler.update()
"""
_WITH = 'with torch.autocast("cuda", dtype=torch.bfloat16):'


@pytest.mark.parametrize(
    ("before", "dtype", "after"),
    [
        (
            "import torch as th\r\nfor x in d:\r\n\t# go\r\n"
            "\tf(net(x), '''a\r\nb''').backward()  # end",
            "bf16",
            "import torch as th\r\nfor x in d:\r\n\t# go\r\n"
            "\twith th.autocast('cuda', dtype=th.bfloat16):\r\n"
            "\t\tloss = f(net(x), '''a\r\nb''')\r\n\tloss.backward()  # end",
        ),
        (_CLIPPED, "fp16", _SCALED),
        (
            "import torch\nwhile 1:\n a = net(x)\n a.backward()\n o.step()\n"
            " b = net(x)\n if b:\n  b.backward()\n",
            "bf16",
            f"import torch\nwhile 1:\n {_WITH}\n  a = net(x)\n a.backward()\n o.step()\n"
            f" {_WITH}\n  b = net(x)\n if b:\n  b.backward()\n",
        ),
    ],
    ids=["one line", "scaled and clipped", "two passes"],
)
def test_autocast_encloses_the_forward_pass_and_the_loss(tmp_path, before, dtype, after):
    assert with_autocast(tmp_path, before, dtype) == after


def test_only_a_use_of_gradients_stands_against_loss_scaling(tmp_path):
    head = "from torch.nn.utils import clip_grad_norm_\nadd_argument('--clip_grad')\n"
    assert "grad_scaler.unscale_(o)" in with_autocast(tmp_path, head + _CLIPPED, "fp16")


def test_autocast_in_a_notebook_becomes_lines_of_its_cell(tmp_path):
    def saved(*last):
        cells = (["import torch"], ["%%time\n", "for x in d:\n", *last])
        return json.dumps({"cells": [{"cell_type": "code", "source": c} for c in cells]}, indent=1)

    after = saved(f"    {_WITH}\n", "        loss = net(x).sum()\n", "    loss.backward()")
    before = saved("    net(x).sum().backward()")
    assert with_autocast(tmp_path, before, "bf16", "train.ipynb") == after


@pytest.mark.parametrize(
    ("loop", "cause"),
    [
        ("a = net(x); a.backward()\n  o.step()", "more than a plain call of backward"),
        ("a = net(x)\n  a.backward()\n  o.step(closure)", "more than a plain call of step"),
        ("a = net(x)\n  a.backward()\n  o.step()\n  log(w.grad)", "that the program reads"),
        ("a = net(x)\n  a.backward()\n  o.step()\n  p.step()", "one optimizer"),
    ],
)
def test_what_cannot_be_written_safely_says_why(tmp_path, loop, cause):
    with pytest.raises(Unwritable, match=cause):
        with_autocast(tmp_path, f"import torch\no = SGD()\nfor x in d:\n  {loop}\n", "fp16")


@pytest.mark.parametrize(
    ("cell", "kept"),
    [
        ("x = (7\n% 4)\ny = '''\n!no\n'''\nz = (x\n!= 1)", True),
        ("if x:\n  !pip install \\\n    a it's \\\n    b\nlen?\npip install c\n%load_ext d", False),
    ],
)
def test_only_what_python_cannot_read_is_taken_for_a_magic(cell, kept):
    python = as_python(cell)
    ast.parse(python)
    assert (python == f"{cell}\n", python.count("\n")) == (kept, cell.count("\n") + 1)


@pytest.mark.parametrize(
    ("cell", "is_magic"),
    [("cd /content/work", True), ("ls -la", True), ("pwd", True), ("cat -= 1", False)],
)
def test_a_command_alone_in_its_cell_needs_no_sign(cell, is_magic):
    assert ("run_line" in as_python(cell)) == is_magic


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("!python train.py --epochs 3", "`batchfit tune train.py -- --epochs 3`"),
        ("!git clone rows", "run it once yourself"),
    ],
)
def test_a_line_that_is_passed_over_says_what_to_do(capsys, line, advice):
    NotebookShell({}, guards_programs=False).run_line(line)
    assert advice in capsys.readouterr().err


def known(root, text, argv="", others=None, libraries=(), flags=()):
    """Each line is taken to do what it says: `net(`, `optim`, `Loader(`."""
    files, file = project(root, "train.py", text)
    for name, content in (others or {}).items():
        (root / name).write_text(content)
        files.read(name)
    forwards, optimizers, loaders = (
        [[Line("train.py", n)] for n, line in enumerate(file.lines, 1) if word in line]
        for word in ("net(", "optim", "Loader(")
    )
    outline = Outline(forwards, [], [], optimizers, loaders, list(libraries))
    return KnownProgram(Script("train.py", root), argv.split(), files, [*flags], outline, True)


def changed(program, setting, value=True):
    """The new lines, and then the arguments."""
    start = setting.change(Invocation(program.argv), value)
    patch = program.files.patch(start.edits) or ""
    return [line[1:] for line in patch.split("\n")[2:] if line[:1] == "+"] + start.argv


@pytest.mark.parametrize(
    ("text", "argv", "expected"),
    [
        ("own = filter(f, net.parameters())\no = make('optimizer', own)", "", "net.compile()"),
        ("o = optim.SGD(net.head.parameters())\nnet(x)", "", "net.compile()"),
        ("o = net.configure_optimizers(decay)", "", "net.compile()"),
        ("compile = True", "--compile=false", "--compile=true"),
    ],
    ids=["filtered", "head only", "its own optimizer", "typed switch"],
)
def test_an_option_reaches_the_whole_model(tmp_path, text, argv, expected):
    program = known(tmp_path, f"{text}\n", argv)
    assert changed(program, option_setting("compile", program)) == [expected]


def test_a_list_of_weights_is_not_taken_for_the_model(tmp_path):
    with pytest.raises(Unwritable, match="was not found"):
        option_setting("compile", known(tmp_path, "o = torch.optim.AdamW(groups)"))


def test_workers_that_come_from_a_flag_are_set_there(tmp_path):
    program = known(tmp_path, "DataLoader(data, **keys)", "--num-workers 4")
    setting = loader_setting("workers", program, Loader(4, 2, False, 0.5))
    assert changed(program, setting, 2) == ["--num-workers", "2"]


def test_what_hydra_builds_gets_its_arguments_as_overrides(tmp_path):
    targets = {"fit": "lightning.pytorch.Trainer", "net.solver": "torch.optim.Adam"}
    flags = [Flag([f"{key}._target_"], target, False) for key, target in targets.items()]
    program = known(tmp_path, "", libraries=["lightning"], flags=flags)
    assert [
        *changed(program, MixedPrecision(program, "cuda", []), "bf16"),
        *changed(program, option_setting("fused_optimizer", program)),
        *changed(program, finding.unwritten_accumulation(program), 2),
    ] == ["+fit.precision=bf16-mixed", "+net.solver.fused=True", "+fit.accumulate_grad_batches=2"]


def test_a_rate_may_be_a_whole_number(tmp_path):
    program = known(tmp_path, "", flags=[Flag(["--lr"], 1, True)])
    assert [place.where for place in finding.for_rate(program, [1.0])] == ["--lr"]


def test_a_number_that_is_named_for_something_else_is_not_tried_as_the_size(tmp_path):
    program = known(tmp_path, "batch_size = 0\nnum_steps = 128\nhidden = 128\nn = 128\n")
    first = FirstSteps(None, True, False, [0, 128], [0, 128], 0, 1, False, 1, "fp32", None, False)
    groups = finding.for_size(program, first)
    assert [place.meaning for group in groups for place in group] == ["n"]


@pytest.mark.parametrize(
    ("argv", "seen", "expected"),
    [("c.py", [], ["c.py"]), ("", [100], ["c.py"]), ("", [], ["train.py", "c.py"])],
    ids=["passed", "compared", "cannot tell"],
)
def test_the_definition_in_use_follows_the_batch(tmp_path, argv, seen, expected):
    program = known(tmp_path, "warmup_steps = 2000", argv, {"c.py": "warmup_steps = 100"})
    counts = [StepCount("at", value, "updates", "train.py:9") for value in seen]
    found = step_counts.find(finding.places(program), counts)
    assert [*found.units] == [f"{file}:warmup_steps" for file in expected]


def test_keras_gets_fp16_before_its_layers_where_fit_does_all_training(tmp_path):
    text = "import keras\nnet = keras.Sequential()\nnet.fit(x, epochs=1)\nnet.fit(x, epochs=9)\n"
    program = known(tmp_path, text)
    edits = MixedPrecision(program, "cuda", []).change(Invocation([]), "fp16").edits
    assert program.files.patched(edits)["train.py"].decode().split("\n")[2:4] == [
        'keras.mixed_precision.set_global_policy("mixed_float16")',
        "net = keras.Sequential()",
    ]
    program = known(tmp_path, f"{text}tf.GradientTape()\n")
    with pytest.raises(Unwritable, match="does all training"):
        MixedPrecision(program, "cuda", []).change(Invocation([]), "fp16")


def test_asking_for_bf16_turns_off_an_fp16_that_the_program_has_on(tmp_path):
    text = "TrainingArguments(\n    fp16=True,\n    bf16=False,\n)"
    program = known(tmp_path, text, libraries=["transformers"])
    lines = changed(program, MixedPrecision(program, "cuda", []), "bf16")
    assert lines == ["    fp16=False,", "    bf16=True,"]


def test_a_size_that_is_computed_is_refused_with_its_formula(tmp_path):
    program = known(tmp_path, "batch_size = 0\nargs.minibatch_size = int(rollout // parts)\n")
    first = FirstSteps(None, True, False, [0, 128], [0, 128], 0, 1, False, 1, "fp32", None, False)
    message = missing("batch_size", program, {}, first).message
    assert "the batch size, 128, is no setting of its own" in message
    assert "\n  train.py:2: args.minibatch_size = int(rollout // parts)\n" in message
