"""A tokenizer that adds BOS by itself. A chat server turns that off, and feeds only what the template writes."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from tests.harness import prepared, turns_of
from tests.samples import FIXTURES, answer, hinted, session, template, tokenizer_for, user

BOS = "<s>"
HINT = "Name the month."
MESSAGES = [
    user("When is it due?"),
    answer("Soon.", **hinted(HINT)),
    user("Say when."),
    answer("In March."),
    user("Thanks."),
    answer("Glad to help."),
]


def byte_level(name):
    """Splits text as Llama 3's tokenizer does."""
    return tokenizer_for(name)


def metaspace(name):
    """Splits text as Mistral's tokenizer does, which also puts a space before the first word of any text."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    corpus = [FIXTURES.read_text()[:4000], template(name), json.dumps(MESSAGES), "<hint>\n</hint>"]
    backend.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=400, show_progress=False))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=BOS, eos_token="</s>")
    tokenizer.add_tokens(list(tokenizer_for(name).get_added_vocab()), special_tokens=True)
    tokenizer.chat_template = template(name)
    return tokenizer


def adding_bos(tokenizer):
    bos = [(BOS, tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(f"{BOS} $A", special_tokens=bos)
    assert tokenizer.encode("Hi")[0] == tokenizer.bos_token_id
    return tokenizer


def served(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=True, return_dict=False)


@pytest.mark.parametrize("build", [byte_level, metaspace])
@pytest.mark.parametrize(("name", "written_bos"), [("llama3", 1), ("gemma3", 1), ("mistral_nemo", 1), ("qwen2_5", 0)])
def test_contexts_are_the_tokens_that_a_server_feeds(tmp_path, build, name, written_bos):
    tokenizer = adding_bos(build(name))
    turns = turns_of(prepared(tmp_path, [session("s", *MESSAGES)], tokenizer))

    assert [turn.index for turn in turns] == [1, 3, 5]
    for turn in turns:
        assert turn.context.tolist() == served(tokenizer, MESSAGES[: turn.index])
        assert turn.context.tolist().count(tokenizer.bos_token_id) == written_bos
        assert tokenizer.bos_token_id not in turn.targets
    hinted_request = user(f"When is it due?\n\n<hint>\n{HINT}\n</hint>")
    assert turns[0].hinted_context.tolist() == served(tokenizer, [hinted_request])
    assert tokenizer.encode("Hi")[0] == tokenizer.bos_token_id  # The user's tokenizer is left as it was.


@pytest.mark.parametrize("build", [byte_level, metaspace])
def test_each_window_starts_with_one_bos_and_a_typed_one_stays_text(tmp_path, build):
    tokenizer = adding_bos(build("llama3"))
    messages = [user(f"Is {BOS} a tag?"), answer("Yes."), *MESSAGES * 4]
    whole = turns_of(prepared(tmp_path, [session("s", *messages)], tokenizer))
    limit = whole[-1].student.stop // 2
    data = prepared(tmp_path, [session("s", *messages)], tokenizer, max_length=limit, long="window")

    assert len(data.store.segments(0)) > 1
    for turn in turns_of(data):
        for span in filter(None, (turn.student, turn.teacher)):
            assert span.path[0] == tokenizer.bos_token_id
            assert tokenizer.bos_token_id not in span.path[1:]
