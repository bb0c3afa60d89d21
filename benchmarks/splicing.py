"""Check, under every template that TRL ships, that abridged histories give the tokens of whole ones."""

import argparse
import random
import sys
from collections import Counter

from rwx_lightning.tokenizing.segments import SessionTokenizer
from rwx_lightning.tokenizing.template import TemplateError
from tests.samples import template, tokenizer_for
from tests.tokenizing.conversations import SETTINGS, long_session, tokens_from_whole_histories, tokens_spliced_early
from tests.tokenizing.test_conformance import DOCUMENTED


def verdict(name: str, seed: int, turns: int) -> str:
    level = DOCUMENTED[name]
    logged = long_session(seed, turns, with_calls=level != "Chat", with_tools=level == "Tools and calls")
    settings = SETTINGS.changed(earlier_hints=seed % 3 == 0, correct_reasoning=seed % 4 == 0)
    tokenizer = SessionTokenizer(tokenizer_for(name), template(name), settings)
    results = []
    for tokenize in (tokens_spliced_early, tokens_from_whole_histories):
        try:
            results.append(tokenize(tokenizer, logged))
        except TemplateError as error:
            results.append(str(error))
    if results[0] != results[1]:
        print(f"{name} differs on the session of seed {seed}", flush=True)
        return "different"
    return "refused alike" if isinstance(results[0], str) else "the same"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--templates", nargs="+", default=[name for name in DOCUMENTED if DOCUMENTED[name] != "None"])
    parser.add_argument("--sessions", type=int, default=3, help="for each template")
    parser.add_argument("--turns", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    draw = random.Random(options.seed)
    verdicts: Counter[str] = Counter()
    for name in options.templates:
        verdicts.update(verdict(name, draw.randrange(10**6), options.turns) for _ in range(options.sessions))
    print(f"{len(options.templates)} templates. Sessions: {dict(verdicts)}")
    sys.exit(bool(verdicts["different"]))


if __name__ == "__main__":
    main()
