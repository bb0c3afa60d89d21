"""When the token cache is used again."""

from rwx_lightning.tokenizing.segments import SessionTokenizer
from tests.harness import prepared, turns_of
from tests.samples import (
    answer,
    session,
    tiny_tokenizer,
    user,
)
from tests.tokenizing.spying import calls_to


def test_the_cache_is_reused_only_for_the_same_inputs(tmp_path, monkeypatch):
    calls = calls_to(SessionTokenizer, "segments", monkeypatch)

    def tokenizes(text="Hi", tokenizer=None, **options):
        calls.clear()
        sessions = [session("s", user(text), answer("Yes."))]
        prepared(tmp_path, sessions, tokenizer or tiny_tokenizer(), cache_dir=tmp_path / "cache", **options)
        return bool(calls)

    assert tokenizes()
    assert not tokenizes(max_tokens=5, sessions_per_step=2, seed=3)
    assert tokenizes("Ho")
    assert tokenizes(tokenizer=tiny_tokenizer("qwen3"))
    assert tokenizes(tokenizer=tiny_tokenizer(special=("<|im_start|>", "Hi")))
    assert tokenizes(earlier_hints=False)
    assert tokenizes(max_length=999)
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0


def test_sessions_and_pairs_of_one_file_are_cached_apart(tmp_path):
    sessions = [session("s", user("Hi"), answer("Yes.", rejected=[answer("No.")]))]
    as_sessions = prepared(tmp_path, sessions, tiny_tokenizer())
    as_pairs = prepared(tmp_path, sessions, tiny_tokenizer(), pairs=True)
    assert [turn.is_rejected for turn in turns_of(as_sessions)] == [False]
    assert [turn.is_rejected for turn in turns_of(as_pairs)] == [False, True]
