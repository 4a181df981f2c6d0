"""The lengths that are read from a batch's call, against calls on one prompt at a time."""

import pytest

pytestmark = [pytest.mark.xdist_group("generation"), pytest.mark.long]
_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 8}
_GPT2 = _SIZES | {"initializer_range": 1.0}
_BART = _SIZES | {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 1.0}
_NEW_TOKENS = 20


def _model(kind, sizes):
    import torch
    import transformers

    torch.manual_seed(3)
    config = transformers.AutoConfig.for_model(kind, **sizes, eos_token_id=2, bos_token_id=2)
    head = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    return getattr(transformers, f"AutoModelFor{head}").from_config(config).double().eval()


def _watched(model, inputs):
    from batchfit_probe.backends.pytorch.generation.answers import AnswerWatcher

    watcher = AnswerWatcher(model.generation_config, _NEW_TOKENS)
    with watcher.watching_beams(model):
        made = model.generate(**inputs, max_new_tokens=_NEW_TOKENS, logits_processor=[watcher])
    return made, *watcher.lengths(made, len(inputs["input_ids"]))


@pytest.mark.parametrize(("kind", "sizes"), [("gpt2", _GPT2), ("bart", _BART)])
@pytest.mark.parametrize(
    "settings", [{}, {"num_beams": 2}, {"num_beams": 2, "early_stopping": True}]
)
def test_each_prompt_has_the_steps_and_tokens_of_a_call_of_its_own(kind, sizes, settings):
    import torch

    from batchfit_probe.backends.pytorch.generation import prompts

    model, has_encoder = _model(kind, sizes), kind == "bart"
    model.generation_config.update(**settings)
    rows = [torch.randint(3, 8, (2 + n % 5,)) for n in range(16)]
    batch = prompts._padded(rows)
    if has_encoder:
        batch = prompts.padded_on_right(batch)
        # The end token then comes first for half of the prompts.
        logits = model(**batch, decoder_input_ids=torch.full((16, 1), 2)).logits[:, 0].detach()
        others = logits[:, torch.arange(8) != 2].amax(1)
        model.final_logits_bias[0, 2] = (others - logits[:, 2]).quantile(0.5)
    _, *found = _watched(model, batch)
    calls, steps, tokens = [], [], []
    model.register_forward_hook(lambda *_: calls.append(1))
    for row in rows:
        made = model.generate(**prompts._padded([row]), max_new_tokens=_NEW_TOKENS)
        steps.append(len(calls) - sum(steps))
        tokens.append(made.shape[1] - (1 if has_encoder else len(row)))
    assert len(set(steps)) > 1
    assert found == [steps, tokens]


def test_a_prompt_with_several_samples_waits_for_the_longest_and_counts_all():
    import torch

    model = _model("gpt2", _SIZES)
    model.generation_config.update(do_sample=True, num_return_sequences=3)
    made, steps, tokens = _watched(model, {"input_ids": torch.randint(3, 8, (6, 4))})
    lengths = [min(_NEW_TOKENS, [*row, 2].index(2) + 1) for row in made[:, 4:].tolist()]
    each = [lengths[start : start + 3] for start in range(0, 18, 3)]
    assert (steps, tokens) == (list(map(max, each)), list(map(sum, each)))
