"""Descriptors as people save and type them."""

import json

import pytest

import batchfit
from batchfit import Spec, SpecError
from batchfit_cli._descriptor_flags import _parse_setting

CLEAN = """\
model: torchvision:resnet18
dataset:
  inputs: [{shape: [3, 224, 224]}]
dtypes: [bf16, fp16]
device: cuda:0
limits:
  memory: 8589934592
  time: 120
  max_batch_size: 1000
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="job.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Spec.load(tmp_path / name)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("suffix", ["yaml", "json", "toml"])
def test_any_encoding_line_ending_and_format_reads_the_same(read, encoding, suffix):
    clean = read(CLEAN)
    text = {
        "yaml": CLEAN,
        "json": clean.model_dump_json(indent=2, exclude={"root"}),
        "toml": 'model = "torchvision:resnet18"\ndtypes = ["bf16", "fp16"]\ndevice = "cuda"\n'
        '[dataset]\ninputs = "3x224x224"\n'
        '[limits]\nmemory = "8GiB"\ntime = "2m"\nmax_batch_size = 1e3',
    }[suffix]
    assert read(text.replace("\n", "\r\n").encode(encoding), f"job.{suffix}") == clean


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("8589934592", "8gib"),
        ("8589934592", "8 GiB"),
        ("8589934592", "8.589934592 GB"),
        ("8589934592", "8192Mi"),
        ("120", "2m"),
        ("120", "1 min 60 s"),
        ("1000", "1e3"),
        ("1000", "'1000'"),
        ("1000", "01000"),
        ("1000", "1_000"),
        ("[bf16, fp16]", "[FP16, bfloat16]"),
        ("[bf16, fp16]", "[16-mixed, bf16-mixed, torch.float16]"),
        ("[bf16, fp16]", "bf16, fp16"),
        ("cuda:0", "CUDA"),
        ("[3, 224, 224]", "3x224x224"),
        ("[3, 224, 224]", "'(3, 224, 224)'"),
        ("[{shape: [3, 224, 224]}]", "[3, 224, 224]"),
        ("torchvision:resnet18", "{source: 'TorchVision: resnet18'}"),
        ("  time", "\xa0\xa0time"),
    ],
)
def test_other_spellings_mean_the_same(read, clean, typed):
    assert read(CLEAN.replace(clean, typed)) == read(CLEAN)


def test_quoted_numbers_are_numbers_for_a_catalogue_but_not_for_a_factory():
    def args(source):
        return Spec.load({"model": {"source": source, "args": {"n": "10", "on": True}}}).model.args

    assert args("torchvision:resnet18") == {"n": 10, "on": True}
    assert args("python:model.py:make") == {"n": "10", "on": True}


def test_gb_is_decimal_and_gpu_is_the_first_of_any_vendor(read):
    spec = read(CLEAN.replace("8589934592", "8 GB").replace("cuda:0", "gpu"))
    assert (spec.limits.memory, spec.device) == (8 * 10**9, "gpu:0")


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("8589934592", "8G", "limits.memory: '8G' could be decimal or binary; write 8GB or 8GiB"),
        ("8589934592", "8", "limits.memory: 8 is 8 bytes"),
        ("8589934592", "1,5GB", "limits.memory: a comma"),
        ("120", "1:30", "limits.time: expected a duration"),
        ("1000", "true", "limits.max_batch_size: expected a number"),
        ("1000", "10.5", "limits.max_batch_size: expected a whole number"),
        ("fp16]", "16]", "dtypes: 16 is ambiguous"),
        ("fp16]", "fp61]", "dtypes: unknown value 'fp61'; did you mean"),
        ("  memory", "  memroy", "limits.memroy: unknown key; did you mean 'memory'?"),
        ("device: cuda:0", "memory: 1GB", "memory: unknown key; did you mean 'limits.memory'?"),
        ("  time: 120", "  memory: 1GB", "the key 'memory' is given twice (lines 7 and 8)"),
        ("  time", "\ttime", "line 8: found character TAB; use spaces"),
        ("[3, 224, 224]", "[99999, 99999, 99]", "dataset.inputs.0.shape: one sample would hold"),
        ("[3, 224, 224]", "[3, 0]", "dataset.inputs.0.shape.1: should be greater"),
        ("  time: 120", "  min_batch_size: 2000", "limits.min_batch_size: 2000 is above"),
        ("  time: 120", "  time:120", "line 8: put a space after `time:`"),
        ("  memory: ", "  memory:", "line 7: put a space after `memory:`"),
        ("torchvision:resnet18", "'torchvision:resnet18", "line 1: this quote is never closed"),
        ("torchvision:resnet18", "[a", "line 1: this bracket is never closed"),
        ("torchvision:resnet18", "resnet18", "model.source: 'resnet18' does not say what kind"),
        ("torchvision:resnet18", "!!python/object/apply:os.getcwd []", "line 1: a value that"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_cause(read, tmp_path, clean, typed, message):
    with pytest.raises(SpecError) as caught:
        read(CLEAN.replace(clean, typed))
    assert str(caught.value).startswith(f"{tmp_path / 'job.yaml'}: {message}")


def test_a_misspelled_key_hides_no_other_mistake():
    with pytest.raises(SpecError) as caught:
        Spec.load({"modle": "torchvision:x", "limits": {"memroy": 1, "time": "soon"}})
    first, second, third = map(str, caught.value.problems)
    assert (first[-8:], second[-9:], third[:12]) == ("'model'?", "'memory'?", "limits.time:")


def test_pasted_json_may_be_indented_with_tabs(read):
    assert read(json.dumps({"model": "torchvision:x"}, indent="\t")).model.source == "torchvision:x"


def _bomb(line):
    return "a0: &a0 {x: 1}\n" + "".join(
        line.format(n=n, aliases=", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12)
    )


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("job.yaml", _bomb("a{n}: &a{n} [{aliases}]\n"), "10,000 values"),
        ("job.yaml", _bomb("a{n}: &a{n} {{<<: [{aliases}]}}\n"), "10,000 values"),
        ("job.yaml", "model: &me [*me]", "10,000 values"),
        ("job.json", '{"a":' * 5000 + "1" + "}" * 5000, "nested"),
        ("job.json", '{"model": "a:b", "model": "a:c"}', "given twice"),
        ("job.json", json.dumps({"model": "torchvision:x", "name": "\ud800"}), "Unicode"),
        ("job.yaml", "#" * 300_000, "256 KiB"),
        ("job.yaml", b"name: caf\xe9", "save the file as UTF-8"),
        ("job.yaml", "", "expected keys"),
    ],
    ids=range(9),
)
def test_abusive_documents_are_refused(read, name, content, words):
    with pytest.raises(SpecError, match=words):
        read(content, name)


def test_overriding_the_data_replaces_the_other_kind(read):
    dataset = Spec.load(read(CLEAN), {"dataset.source": "npz:rows.npz"}).dataset
    assert (dataset.inputs, dataset.source) == (None, "npz:rows.npz")


def test_root_is_relative_to_the_file_and_a_spec_survives_json(read, tmp_path):
    spec = read(CLEAN + "root: code\n")
    assert spec.root == str(tmp_path / "code")
    assert Spec.load(json.loads(spec.model_dump_json())) == spec


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model": "python:absent.py:f", "dataset": {"inputs": 3}}, "absent.py does not exist"),
        ({"model": "python:some.module:f"}, "input cannot be known"),
        ({"model": {"task": "fill-mask"}}, "of an hf: model only"),
        ({"framework": "keras"}, "torchvision: models run on torch"),
        ({"runtime": "tvm"}, "set `mode: infer`"),
        ({"model": "onnx:model.onnx"}, "needs `runtime: tvm`"),
        (
            {"model": "keras:ResNet50", "runtime": "tvm", "mode": "infer"},
            "cannot compile tensorflow",
        ),
        ({"device": ["all", "cpu"]}, "cannot be part of a list"),
        ({"price_per_hour": {"A100": -1}}, "expected a price"),
        ({"root": "/no/such/folder"}, "is not a folder"),
        ({"limits": {"effective_batch_size": 100, "multiple_of": 8}}, "divides 100"),
        ({"mode": "infer", "optimizer": "sgd"}, "no effect on inference"),
    ],
)
def test_tune_refuses_what_cannot_work_before_starting_a_probe(keys, words):
    with pytest.raises(SpecError, match=words):
        batchfit.tune("torchvision:resnet18", **keys)


def test_json_with_tabs_is_not_blamed_for_them(tmp_path):
    (file := tmp_path / "job.yaml").write_text('{\n\t"model": "torchvision:resnet18",\n}')
    with pytest.raises(SpecError, match="not valid JSON"):
        Spec.load(file)


def test_a_scripts_arguments_keep_their_spelling(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text("model: {source: 'script:t.py', argv: [--run, 007, --tag, 1.10, -n, 1e3]}")
    assert Spec.load(file).model.argv == ["--run", "007", "--tag", "1.10", "-n", "1e3"]


@pytest.mark.parametrize("revision", ["0123456", "1.10", "12e4567", "main"])
@pytest.mark.parametrize("quote", ['"', ""])
def test_a_hub_revision_keeps_its_spelling(revision, quote, tmp_path):
    written = f"{quote}{revision}{quote}"
    file = tmp_path / "job.yaml"
    file.write_text(f"model: {{source: 'hf:a/b', args: {{revision: {written}, num_labels: '3'}}}}")
    assert Spec.load(file).model.args == {"revision": revision, "num_labels": 3}
    assert _parse_setting(f"model.args.revision={written}") == ("model.args.revision", revision)
