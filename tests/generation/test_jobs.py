"""`mode: generate` on real probes, with tiny models."""

import json

import pytest

import batchfit
from backends import Backend, probing
from batchfit._reports.soundness import problems_in
from batchfit_probe.protocol.messages import Failure
from support import REPOSITORY, warnings_of

pytestmark = [pytest.mark.xdist_group("generation"), pytest.mark.long]
_ROOT = str(REPOSITORY / "tests/projects/generation")
_IDS = {"inputs": [{"shape": [4], "dtype": "int64", "high": 32}], "new_tokens": 5}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A folder as the hub has it, without weights or a pad token."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("llama")
    words = Tokenizer(models.WordLevel({"?": 0, "a": 3, "end": 2, "b": 1}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(str(folder / "tokenizer.json"))
    config = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 16, "vocab_size": 4}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64}
    for name, content in {
        "config": config,
        "generation_config": {"do_sample": True, "num_return_sequences": 2, "eos_token_id": 2},
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "end"},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def run(llama):
    """Warms a probe up, and gives its bench."""
    with probing(Backend("torch"), f"hf:{llama}") as probes:

        def run(dataset, dtype="fp32", **model):
            model = {"source": f"hf:{llama}"} | model
            keys = {"mode": "generate", "root": _ROOT, "dataset": {"new_tokens": 30} | dataset}
            bench = probes.open(described=model, **keys)
            probes.warm(2, dtype)
            return bench

        yield run


def test_a_job_on_texts_is_confirmed_in_full_and_its_snippets_run(llama):
    import transformers

    report = batchfit.tune(
        f"hf:{llama}",
        mode="generate",
        dataset={"source": "python:writers.py:texts", "new_tokens": 30},
        root=_ROOT,
        device="cpu",
        dtypes="fp32",
        price_per_hour=3.6,
        limits={"min_batch_size": 2, "max_batch_size": 2, "first_token_ms": "10s"},
    )
    best, step = report.recommendation, report.workload.step
    assert (best.confirmed, best.estimated, step.generation.method) == (True, False, "shortcut")
    assert "input_ids=2x9 int64" in step.call
    assert "num_return_sequences=2" in step.call
    real = report.trials[-1].full_calls
    assert best.samples_per_second == pytest.approx(real.samples / real.seconds)
    assert best.tokens_per_second == pytest.approx(best.samples_per_second * 2 * 30)
    assert best.cost_per_million_tokens == pytest.approx(1000 / best.tokens_per_second)
    assert 0 < best.first_token_ms + best.per_token_ms < best.latency_ms.p50
    assert set(warnings_of(report)) <= {"device_busy", "noisy", "answers_at_limit"}
    assert ("answers_at_limit" in warnings_of(report), best.prompts_sampled) == (True, None)
    assert "First token" in str(report)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(llama)
    )
    sizes = []
    model.model.embed_tokens.register_forward_hook(lambda *call: sizes.append(len(call[-1])))
    for target in ("generate", "pipeline"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
        names = {"model": model, "tokenizer": tokenizer, "prompts": ["a", "a b a", "b"]}
        exec(report.snippet(target), names)
        assert (len(names["texts"]), sizes[0], sizes[-1]) == (3, 2, 1)
        sizes.clear()
    threaded = report._replace(recommendation=best._replace(options={"threads": 3}))
    assert "torch.set_num_threads(3)\n" in threaded.snippet("generate")
    with pytest.raises(batchfit.BatchfitError, match="use generate or pipeline"):
        report.snippet("torch")


@pytest.mark.parametrize(
    ("dataset", "shape", "baseline"),
    [
        ({}, [2, 64 - 30], None),
        ({"source": "python:writers.py:rows"}, [2, 7], None),
        ({"source": "python:writers.py:padded_to_twelve"}, [2, 12], 5),
    ],
)
def test_memory_is_measured_on_the_longest_prompts_as_they_are_padded(
    run, dataset, shape, baseline
):
    bench = run(dataset, generation={"num_return_sequences": 3})
    assert (bench.model.input_shapes[0], bench.data.batch_size) == (shape, baseline)
    block = bench.run(1)
    assert (block.tokens, block.spent_seconds > 0) == (block.samples * 3 * 30, True)


@pytest.mark.parametrize(
    ("dataset", "model", "cause"),
    [
        ({}, {"generation": {"cache_implementation": "static"}}, "the cache is static"),
        ({"new_tokens": 1}, {}, "saves little"),
        (_IDS, {"source": "python:writers.py:Bigram", "generation": {"temperature": 2}}, "its own"),
    ],
)
def test_full_calls_stand_in_for_the_shortcut_and_say_why(run, dataset, model, cause):
    bench = run(dataset, **model)
    assert cause in bench.model.step["generation"]["why_full_calls"]
    assert bench.run(1).spent_seconds is None
    (call,) = bench.generator.generate(1, 1, False, True).calls
    assert (call.per_token_seconds is None) == (dataset.get("new_tokens") == 1)


@pytest.mark.parametrize(
    ("dataset", "model"), [({}, {}), (_IDS, {"source": "python:writers.py:Bigram"})]
)
def test_the_first_logits_are_compared_with_fp32(run, dataset, model):
    bench = run(dataset, "bf16-true", **model)
    bench.check(bench.point, 2)
    assert bench.notes == []


@pytest.mark.parametrize(
    ("dataset", "model", "words"),
    [
        ({"sequence_length": 40}, {}, "40 tokens and 30 new ones need 70 positions.* has 64"),
        ({"source": "python:writers.py:texts", "args": {"longest": 35}}, {}, "need 65 positions"),
        ({}, {"generation": {"custom_generate": "some/repo"}}, "custom_generate` is no setting"),
        (_IDS, {"source": "python:writers.py:mute"}, "Linear has no generate"),
        (_IDS, {"source": "python:writers.py:Bigram", "args": {"most": 3}}, "stopping early"),
        ({"source": "python:writers.py:texts"}, {"source": "python:writers.py:Bigram"}, "tokenize"),
    ],
)
def test_mistakes_are_named(run, dataset, model, words):
    with pytest.raises(Failure, match=words) as refused:
        run(dataset, **model)
    assert refused.value.code in ("bad_dataset", "bad_model")


@pytest.mark.parametrize(
    ("form", "in_full"), [("list", False), ("list", True), ("stream", False), ("shuffled", False)]
)
def test_each_prompt_is_sampled_once_with_its_place_and_its_real_length(run, form, in_full):
    dataset = {"source": "python:writers.py:starts", "args": {"form": form}}
    bench = run(dataset, source="python:writers.py:counting_down", full_calls=in_full)
    assert min(bench.run(1).seconds_at_limit) >= 0
    calls = [bench.generator.answer(start, 1, False) for start in (0, 2, 4, 6, 7)]
    lengths = [(n, min(30, 2 + 7 * n), min(30, 2 + 7 * n)) for n in range(7)]
    assert sorted(answer for call in calls for answer in call.lengths) == lengths
    assert (calls[0].prompts, calls[0].is_shuffled) == (7, form == "shuffled")


def test_a_job_counts_the_tokens_that_its_prompts_really_get():
    report = batchfit.tune(
        "python:writers.py:counting_down",
        mode="generate",
        dataset={"source": "python:writers.py:starts", "new_tokens": 30},
        root=_ROOT,
        device="cpu",
        dtypes="fp32",
        limits={"min_batch_size": 2, "max_batch_size": 3},
    )
    best = report.recommendation
    assert (best.confirmed, best.estimated, best.prompts_sampled) == (True, False, 7)
    assert best.tokens_per_second / best.samples_per_second == pytest.approx(140 / 7)
    assert "20.0 tokens a prompt" in str(report)
    assert not list(problems_in(report))
