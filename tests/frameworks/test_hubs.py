"""Catalogue and hub models need no descriptor. Real ones, some with fewer layers."""

import json

import pytest

from backends import Backend, probing
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure

pytestmark = [pytest.mark.xdist_group("hubs"), pytest.mark.long]
_MINI = "hf:sentence-transformers/all-MiniLM-L6-v2"
_ONE_LAYER = {"num_hidden_layers": 1}
_ONE_EACH = {"encoder_layers": 1, "decoder_layers": 1}


@pytest.fixture(scope="module")
def probes():
    slow = ("timm", "transformers.generation.utils")
    with probing(Backend("torch"), _MINI, preload=slow) as opened:
        yield opened


def _run(probes, source, args=None, task="auto", length=None, **keys):
    model = {"source": source, "args": args or {}, "task": task}
    bench = probes.open(**{"dataset": {"sequence_length": length}} | keys, described=model)
    probes.warm(2)
    return bench.model, bench.run(1)


@pytest.mark.parametrize("mode", ["train", "infer"])
@pytest.mark.parametrize(
    ("source", "args", "kind", "shape", "tokens"),
    [
        ("google-bert/bert-base-uncased", _ONE_LAYER, "BertForMaskedLM", [2, 16], 32),
        ("distilbert/distilgpt2", _ONE_LAYER, "GPT2LMHeadModel", [2, 16], 32),
        (
            "google-t5/t5-small",
            {"num_layers": 1, "num_decoder_layers": 1},
            "T5ForCond",
            [2, 16],
            32,
        ),
        ("facebook/dinov2-small", _ONE_LAYER, "Dinov2Model", [2, 3, 224, 224], None),
        ("openai/whisper-tiny", _ONE_EACH, "WhisperForCond", [2, 80, 3000], 32),
    ],
    ids=lambda value: value if "/" in str(value) else "",
)
def test_each_kind_of_model_brings_its_inputs_and_loss(
    probes, source, args, kind, shape, tokens, mode
):
    length = 16 if tokens else None
    model, block = _run(probes, f"hf:{source}", args, length=length, mode=mode)
    assert (kind in model.model_class, model.input_shapes[0]) == (True, shape)
    assert (block.samples, block.tokens, model.weights) == (2, tokens, "random")


@pytest.mark.parametrize("mode", ["train", "infer"])
@pytest.mark.parametrize(
    ("source", "args", "kind"),
    [
        ("hf:dslim/bert-base-NER", _ONE_LAYER, "ForTokenClassification"),
        ("hf:distilbert/distilbert-base-cased-distilled-squad", _ONE_LAYER, "ForQuestionAnswering"),
        ("hf:facebook/bart-large-mnli", _ONE_EACH, "ForSequenceClassification"),
        ("hf:microsoft/resnet-50", {"image_size": 64}, "ForImageClassification"),
        ("hf:facebook/detr-resnet-50", {"image_size": 64, **_ONE_EACH}, "ForObjectDetection"),
        ("hf:facebook/wav2vec2-base-960h", {"audio_seconds": 1, **_ONE_LAYER}, "ForCTC"),
        ("torchvision:ssdlite320_mobilenet_v3_large", {"num_classes": 5}, "SSD"),
        (
            "torchvision:maskrcnn_resnet50_fpn",
            {
                "min_size": 64,
                "image_size": 64,
                "box_batch_size_per_image": 16,
                "rpn_post_nms_top_n_test": 16,
            },
            "MaskRCNN",
        ),
        ("torchvision:lraspp_mobilenet_v3_large", {"image_size": 64}, "LRASPP"),
        ("timm:resnet18", {}, "ResNet"),
    ],
    ids=lambda value: value if ":" in str(value)[:12] and isinstance(value, str) else "",
)
def test_other_heads_and_catalogues_run(probes, source, args, kind, mode):
    length = 16 if source.startswith("hf:") else None
    model, block = _run(probes, source, args, length=length, mode=mode)
    assert (model.model_class.endswith(kind), block.samples) == (True, 2)


def test_a_classifier_on_a_language_model_takes_a_batch(probes):
    model, _ = _run(probes, "hf:distilbert/distilgpt2", _ONE_LAYER, "text-classification", 8)
    assert model.model_class.endswith("ForSequenceClassification")


def test_an_embedding_job_has_no_vocabulary_head(probes):
    masked, _ = _run(probes, _MINI, _ONE_LAYER, "fill-mask", 8, mode="infer")
    plain, _ = _run(probes, _MINI, _ONE_LAYER, "feature-extraction", 8, mode="infer")
    assert (masked.model_class[-11:], plain.model_class[-9:]) == ("ForMaskedLM", "BertModel")


@pytest.mark.parametrize("source", [_MINI, "timm:resnet18.a1_in1k"])
def test_real_weights_are_loaded_on_request_and_pass_the_check(probes, source):
    model, _ = _run(probes, source, {"pretrained": True}, length=8, mode="infer")
    probes.bench.check(Point(2, "bf16"), 2)
    assert (model.weights, probes.bench.notes) == ("pretrained", [])


def test_a_local_folder_is_read_and_its_own_code_never_runs(probes, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 99}
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **_ONE_LAYER, **sizes}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model, block = _run(probes, f"hf:{tmp_path}", {"gradient_checkpointing": True})
    assert (block.tokens, [name[-11:] for name in model.files]) == (1024, ["config.json"])
    remote = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(remote))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(Failure, match="never runs a repository's code"):
        _run(probes, f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("part", [None, "text_config"])
def test_a_quantized_model_is_refused_with_random_weights(probes, tmp_path, part):
    config = {"model_type": "llama", "quantization_config": {"quant_method": "gptq", "bits": 4}}
    whole = {"model_type": "llava", part: config} if part else config
    (tmp_path / "config.json").write_text(json.dumps(whole))
    with pytest.raises(Failure, match=r"pretrained: true` and `dtypes: \[as-is\]"):
        _run(probes, f"hf:{tmp_path}")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("hf:./nowhere",), "neither a hub name nor a folder"),
        ((_MINI, {"num_layerz": 1}), "num_layerz` is no setting of BertConfig"),
        ((_MINI, _ONE_LAYER, "image-classification"), "no head for image-classification"),
        ((_MINI, _ONE_LAYER, "auto", 513), "this model takes 512"),
        (("timm:resnet51",), "did you mean resnet"),
    ],
)
def test_mistakes_are_named(probes, arguments, words):
    with pytest.raises(Failure, match=words):
        _run(probes, *arguments)
