"""Sampling, chat and scoring, from Python and from the command line."""

import io
import itertools
import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models

import qnnkit_llm
from qnnkit import QnnError
from qnnkit_llm.generation.sampling import Sampler

from .models import VOCABULARY, as_text, random_tokens, reference_logits


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ((1, 0, 1), [0.15, 0.5, 0.05, 0.3]),
        ((0.5, 0, 1), np.square([0.15, 0.5, 0.05, 0.3])),
        ((1, 3, 1), [0.15, 0.5, 0, 0.3]),
        ((1, 0, 0.7), [0, 0.5, 0, 0.3]),
        ((1, 2, 0.6), [0, 1, 0, 0]),
        ((1e-320, 9, 1), [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_in_their_shares(options, shares):
    sample, logits = Sampler(*options, seed=0), np.log(np.float32([0.15, 0.5, 0.05, 0.3]))
    drawn = np.bincount([sample(logits) for _ in range(3000)], minlength=4) / 3000
    np.testing.assert_allclose(drawn, np.divide(shares, sum(shares)), atol=0.025)
    assert not drawn[np.equal(shares, 0)].any()


def test_a_seed_repeats_a_sample_and_a_stop_token_ends_it(model):
    first, again, other = (model.generate([5], 20, temperature=1, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert model.generate([5], 20, temperature=1, seed=1, stop={first[4]}) == first[: first.index(first[4]) + 1]


def test_streams_that_take_turns_do_not_disturb_each_other(model):
    prompts = [[5, 6, 7], [5, 9]]
    together = list(itertools.islice(zip(*map(model.stream, prompts), strict=False), 10))
    assert np.transpose(together).tolist() == [model.generate(prompt, 10) for prompt in prompts]


def test_the_context_can_be_filled_and_no_more(model):
    assert len(model.generate(random_tokens(60), 4)) == 4
    assert model.logits(random_tokens(64)).shape == (64, VOCABULARY)
    with pytest.raises(qnnkit_llm.ContextFullError, match="holds 64 tokens, not 65"):
        model.generate(random_tokens(60), 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.logits([]), "token ids cannot be"),
        (lambda model: model.logits([[1, 2]]), "flat list"),
        (lambda model: model.logits([1, -1]), "no token -1"),
        (lambda model: model.generate([1], -1), "cannot generate -1"),
        (lambda model: model.generate([1], 1, top_p=0), "top_p cannot be 0"),
        (lambda model: model.chat([{"role": "user"}]), "not messages"),
    ],
)
def test_mistakes_are_named(model, call, message):
    with pytest.raises(QnnError, match=message):
        call(model)


def test_chat_applies_the_template_and_remembers_earlier_turns(model, bundle, llm, monkeypatch):
    first = model.generate(opening := [3, 9, 2, 4, 7, 8, 2, 5], 4)
    second = model.generate([*opening, *first, 2, 4, 11, 2, 5], 4)
    monkeypatch.setattr("sys.stdin", io.StringIO("t7 t8\n\nt11\n"))
    replies = f"{as_text(first)}\n{as_text(second)}\n"
    assert llm("chat", bundle, "--system", "t9", "--max-tokens", 4) == (0, replies, "")


def test_a_reply_ends_at_a_stop_token(model):
    new = model.generate([4, 7, 2, 5], 6)
    model.stop_tokens = {new[5]}
    assert "".join(model.chat("t7")) == as_text(new[: new.index(new[5])])


def test_chat_says_when_the_context_is_full(bundle, llm):
    status, out, err = llm("chat", bundle, "--prompt", as_text(random_tokens(58)))
    assert (status, len(out.split())) == (0, 3) and "context of 64 tokens is full" in err
    status, out, err = llm("chat", bundle, "--prompt", as_text(random_tokens(70)))
    assert (status, out) == (2, "") and "context is full" in err


def test_a_character_is_shown_only_once_it_is_whole(model):
    model.tokenizer = Tokenizer(models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True))
    model.tokenizer.decoder = decoders.ByteFallback()
    assert list(model._as_text(iter("a€é".encode()))) == ["a", "€", "é"]


@pytest.mark.parametrize("template", ["{{ messages.__class__.__mro__[1] }}", "{{ messages.pop() }}", "{% if %}"])
def test_a_template_stays_in_the_sandbox(bundle, tmp_path, llm, template):
    (shutil.copytree(bundle, tmp_path / "copy") / "chat_template.jinja").write_text(template)
    status, _, err = llm("chat", tmp_path / "copy", "--prompt", "t7")
    assert status == 2 and "the chat template failed" in err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_eval_gives_the_perplexity_of_windows(source, bundle, llm, tmp_path, encoding):
    tokens = random_tokens(90)
    (tmp_path / "text").write_text(as_text(tokens), encoding)
    report = json.loads(llm("eval", bundle, "--text", tmp_path / "text", "--tokens", 70, "--window", 40, "--json")[1])
    likelihoods = []
    for window in (tokens[:40], tokens[40:70]):
        odds = np.exp(reference_logits(source, window)[:-1])
        likelihoods.extend(odds[np.arange(len(odds)), window[1:]] / odds.sum(axis=1))
    assert report["perplexity"] == pytest.approx(np.exp(-np.log(likelihoods).mean()), rel=2e-3)
    assert report["tokens"] == 70 and report["tokens_per_second"] > 0
