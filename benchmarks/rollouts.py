"""Sessions a second: `evaluate task=rollouts`'s agent beside Transformers' `generate` and its continuous batching.

python -m benchmarks.rollouts

All three play the same tasks greedily, with the same weights, prompts, parser and environments. Transformers writes
the turns of all the sessions in one batch, so it is never left with a part of them.
"""

import argparse
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import torch
from hydra import compose, initialize_config_dir
from transformers import ContinuousBatchingConfig, GenerationConfig

from benchmarks.clock import now
from benchmarks.reading import RESULTS
from benchmarks.study.environment import tasks
from rwx_lightning.command import packaged, plain
from rwx_lightning.environments.process import Environments
from rwx_lightning.environments.tasks import Task
from rwx_lightning.evaluation.rollouts.local_agent import LocalAgent
from rwx_lightning.evaluation.rollouts.playing import Game, Trial, trials_of
from rwx_lightning.generation.drafts import Draft
from rwx_lightning.generation.speaker import Speaker
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.sessions.schema import Message, Session
from rwx_lightning.sessions.values import said
from rwx_lightning.settings.evaluation import EvaluateSettings

Write = Callable[[Any, list[Draft]], list[list[int]]]


def with_generate(model: Any, drafts: list[Draft]) -> list[list[int]]:
    prompts = [torch.as_tensor(draft.prompt, dtype=torch.long, device=model.device) for draft in drafts]
    padded = torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True, padding_value=-1, padding_side="left")
    output = model.generate(padded.clamp(min=0), _greedy(drafts), attention_mask=(padded >= 0).long())
    return output[:, padded.shape[1] :].tolist()


def with_continuous_batching(model: Any, drafts: list[Draft]) -> list[list[int]]:
    """It shares whole blocks of equal prompts, within one call."""
    cache = ContinuousBatchingConfig(page_size=32, num_blocks=1024, max_batch_tokens=512)
    prompts = [draft.prompt.tolist() for draft in drafts]
    results = model.generate_batch(prompts, _greedy(drafts), continuous_batching_config=cache, progress_bar=False)
    return [result.generated_tokens for result in results.values()]


def _greedy(drafts: list[Draft]) -> GenerationConfig:
    stops = sorted(drafts[0].stops)
    return GenerationConfig(max_new_tokens=drafts[0].limit, do_sample=False, eos_token_id=stops, pad_token_id=stops[0])


class LockstepAgent:
    """Waits until every session that is still in play wants a turn, and then writes them all."""

    def __init__(self, local: LocalModel, max_new_tokens: int, write: Write, sessions: int) -> None:
        self._local = local
        self._model = local.backbone().as_given
        self._speaker = Speaker(local, max_new_tokens)
        self._write = write
        self._in_play = sessions
        self._drafts: list[Draft] = []
        self._changed = threading.Condition()

    def reply(self, session: Session, seed: int) -> Reply:
        draft = self._speaker.draft(session, self._local.session_tokenizers[True].prompt(session), 0, "")
        with self._changed:
            self._drafts.append(draft)
            self._write_if_all_wait()
            self._changed.wait_for(lambda: draft.is_finished)
        return self._speaker.reply(session, draft)

    def leave(self) -> None:
        with self._changed:
            self._in_play -= 1
            self._write_if_all_wait()

    def close(self) -> None:
        del self._model

    def _write_if_all_wait(self) -> None:
        if not self._drafts or len(self._drafts) < self._in_play:
            return
        for draft, tokens in zip(self._drafts, self._write(self._model, self._drafts), strict=True):
            while not draft.is_finished:
                draft.written.append(tokens[len(draft.written)])
        self._drafts = []
        self._changed.notify_all()


def timed(agent: Any, trials: list[Trial], settings: EvaluateSettings) -> tuple[float, list[Session]]:
    environments = Environments(settings, settings.rollouts.timeout)

    def play(trial: Trial) -> Session:
        session = Game(trial, agent, settings.rollouts).play(environments)
        if isinstance(agent, LockstepAgent):
            agent.leave()
        return session

    start = now()
    with ThreadPoolExecutor(len(trials)) as pool:
        sessions = list(pool.map(play, trials))
    seconds = now() - start
    agent.close()
    return seconds, sessions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--tasks", type=int, default=16)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    overrides = [
        *["task=rollouts", "input=unused", "output=unused", "env=benchmarks.study.environment.Service"],
        *["rollouts.temperature=0", "rollouts.max_new_tokens=64", f"rollouts.max_turns={options.turns}"],
        f"model.name={options.model}",
    ]
    with initialize_config_dir(str(packaged("conf")), version_base="1.3"):
        settings = EvaluateSettings(**plain(compose("evaluate", overrides)))
    chosen = [
        Task(task["id"], task["id"], [Message(role="user", content=task["prompt"])], None, task)
        for task in tasks("dev-tasks", options.tasks)
    ]
    trials = trials_of(chosen, samples=1, seed=0)
    local = LocalModel(options.model, settings.model, [])

    seconds, ours = timed(LocalAgent(local, settings.rollouts, settings.model.max_tokens), trials, settings)
    results: dict[str, Any] = {"ours": {"sessions_a_second": len(trials) / seconds}}
    print(json.dumps(results), flush=True)
    for name, write in (("generate", with_generate), ("generate_batch", with_continuous_batching)):
        agent = LockstepAgent(local, settings.rollouts.max_new_tokens, write, len(trials))
        seconds, theirs = timed(agent, trials, settings)
        same = sum(said(one.messages) == said(other.messages) for one, other in zip(ours, theirs, strict=True))
        results[name] = {"sessions_a_second": len(trials) / seconds, "sessions_the_same_as_ours": same}
        print(json.dumps(results), flush=True)
    results |= vars(options) | {"threads": torch.get_num_threads(), "transformers": version("transformers")}
    (RESULTS / "rollouts.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
