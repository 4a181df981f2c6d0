"""The shortcut against real calls of `generate`, on a clock that counts the model's work."""

import pytest

from batchfit._search.generation_lengths import shares_of

pytestmark = [pytest.mark.xdist_group("generation"), pytest.mark.long]
_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
_GROUPED = _SIZES | {"intermediate_size": 16, "num_key_value_heads": 2}
_T5 = _SIZES | {"d_kv": 4, "d_ff": 16, "num_decoder_layers": 2, "decoder_start_token_id": 0}
_NEW_TOKENS = 40


@pytest.mark.parametrize(
    ("kind", "sizes", "settings"),
    [
        ("gpt2", _SIZES | {"n_positions": 6 + _NEW_TOKENS}, {}),
        ("llama", _GROUPED, {"do_sample": True, "num_return_sequences": 2}),
        ("llama", _GROUPED, {"num_beams": 3, "no_repeat_ngram_size": 3}),
        ("mistral", _GROUPED | {"sliding_window": 20}, {}),
        ("t5", _T5, {}),
        ("t5", _T5, {"num_beams": 3, "num_return_sequences": 2}),
    ],
)
def test_it_ends_with_the_real_cache_and_adds_up_to_the_real_work(kind, sizes, settings):
    import torch
    import transformers

    from batchfit_probe.backends.pytorch.generation import shortcut

    config = transformers.AutoConfig.for_model(kind, **sizes, eos_token_id=1, bos_token_id=1)
    head = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    shapes, work = [], []

    def count(module, args, keywords, output):
        cache = output.get("cache") or output["past_key_values"]
        keys = getattr(cache, "self_attention_cache", cache).layers[-1].keys
        fed = keywords.get("decoder_input_ids", keywords.get("input_ids"))
        shapes.append(tuple(keys.shape))
        work.append(fed.numel() * (10 + keys.shape[-2]))

    def generate(inputs, tokens, **more):
        lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        return model.generate(**inputs, **settings, **lengths, **more)

    model.register_forward_hook(count, with_kwargs=True)
    inputs = {"input_ids": torch.randint(2, 50, (3, 6)), "attention_mask": torch.ones(3, 6).long()}
    inputs["attention_mask"][0, :2] = 0
    generate(inputs, _NEW_TOKENS)
    real, last = list(work), shapes[-1]
    work.clear()
    call = shortcut.estimate(model, generate, inputs, _NEW_TOKENS, lambda: sum(work))
    assert (shapes[-1], call.first, len(work), len(real)) == (last, real[0], 13, _NEW_TOKENS)
    assert call.whole == pytest.approx(sum(real), rel=0.03)
    work.clear()
    for timed in (call, shortcut.in_full(generate, inputs, _NEW_TOKENS, lambda: sum(work))):
        early = shares_of(10, _NEW_TOKENS) @ timed.parts()
        assert early == pytest.approx(sum(real[:10]), rel=0.1)
