"""Long sessions are rendered from abridged histories, and must come out as they do from whole ones."""

import pytest

from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.encoder import ContextEncoder, Encoder
from rwx_lightning.tokenizing.segments import SessionTokenizer
from rwx_lightning.tokenizing.template import ChatTemplate, TemplateError
from tests.samples import SEARCH, answer, call, hinted, result, session, template, tiny_tokenizer, tokenizer_for, user
from tests.tokenizing.conversations import (
    SETTINGS,
    long_session,
    tokens_from_whole_histories,
    tokens_spliced_early,
)

# Templates that rewrite history, each in its own way. `python -m benchmarks.splicing` tries them all.
REWRITING = ["qwen3", "qwen3_5_think", "glm4moe", "gptoss", "muse_spark", "gemma4", "nemotron_3_nano"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ CONTENT }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' * add_generation_prompt }}{{ '<think>\n' * add_generation_prompt }}"
)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(REWRITING)))
def test_tokens_are_those_of_whole_histories(seed, name):
    tokenizer = SessionTokenizer(tokenizer_for(name), template(name), SETTINGS)
    logged = long_session(seed, turns=14)
    assert tokens_spliced_early(tokenizer, logged) == tokens_from_whole_histories(tokenizer, logged)


def test_a_rewrite_far_back_that_lasts_for_one_turn_is_followed():
    """Mistral's template shows the tools before every request that equals the last."""
    tokenizer = SessionTokenizer(tokenizer_for("mistral_nemo"), template("mistral_nemo"), SETTINGS)
    requests = ["Yes." if number in (3, 14) else f"u{number}" for number in range(17)]
    logged = session("s", *(message for text in requests for message in (user(text), answer("a"))), tools=[SEARCH])
    assert tokens_spliced_early(tokenizer, logged) == tokens_from_whole_histories(tokenizer, logged)


@pytest.mark.parametrize(
    "content",
    [
        "loop.index ~ m.content",
        "m.content if loop.revindex < 20 else 'old'",
        "m.content if messages | length < 30 or loop.index > 3 else ''",
        "m.content ~ '!' * (messages | selectattr('content', 'eq', 'u13') | list | length)",
    ],
)
def test_a_template_that_reads_far_back_is_still_followed(content):
    tokenizer = SessionTokenizer(tiny_tokenizer(), CHATML.replace("CONTENT", content), SETTINGS)
    messages = [message for number in range(22) for message in (user(f"u{number}"), answer(f"a{number}"))]
    logged = session("s", *messages)
    assert tokens_spliced_early(tokenizer, logged) == tokens_from_whole_histories(tokenizer, logged)


def test_an_error_past_the_length_limit_is_no_error():
    source = CHATML.replace("CONTENT", "raise_exception('No') if m.content == 'u20' else m.content")
    messages = [message for number in range(22) for message in (user(f"u{number}"), answer(f"a{number}"))]
    logged = session("s", *messages)
    with pytest.raises(TemplateError):
        tokens_spliced_early(SessionTokenizer(tiny_tokenizer(), source, SETTINGS), logged)
    students, _ = tokens_spliced_early(
        SessionTokenizer(tiny_tokenizer(), source, SETTINGS.changed(max_length=230)), logged
    )
    assert 12 < len(students) < 20


def test_rendered_messages_grow_in_proportion_to_the_turns(monkeypatch):
    rendered = []
    render = ChatTemplate.render

    def counting(self, messages, *arguments, **options):
        rendered.append(len(messages))
        return render(self, messages, *arguments, **options)

    monkeypatch.setattr(ChatTemplate, "render", counting)
    tokenizer = SessionTokenizer(tiny_tokenizer(), template("qwen3"), SETTINGS)
    step = [call("{}", reasoning_content="Hm."), result("r")]
    request = [user("Go"), *step * 2, answer("Done.", reasoning_content="So.", **hinted())]
    counts = []
    for requests in (1, 14, 42):  # The first also pays for the template's examples.
        rendered.clear()
        tokenizer.segments(Session.model_validate(session("s", *request * requests)))
        counts.append(sum(rendered))
    assert counts[2] < 4.5 * counts[1]  # From whole histories, it is 9 times as many.


def test_a_context_that_changes_far_back_is_tokenized_anew():
    tokenizer = tiny_tokenizer()
    contexts = ContextEncoder(Encoder(tokenizer, template("qwen3")))
    parts = [f"<|im_start|>the {number}" for number in range(9)]
    for changed in (8, 0, 5, 5, 1, 7):
        parts[changed] += "e"
        for text in ("".join(parts), "".join(parts[:changed])):
            assert contexts.encode(text).tolist() == tokenizer.encode(text)
