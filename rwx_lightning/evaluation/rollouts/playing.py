"""Play one task: the agent writes a turn, the environment answers, and so on until one of them stops."""

import json
import math
import zlib
from typing import NamedTuple, Protocol

from rwx_lightning.environments.feedback import apply_feedback
from rwx_lightning.environments.hosting import Host
from rwx_lightning.environments.outcomes import EnvironmentFaultError, ToolResult, tool_error
from rwx_lightning.environments.process import Environments, Remote
from rwx_lightning.environments.tasks import Task
from rwx_lightning.judging.endpoint import NoAnswerError
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.sessions.schema import MAX_MESSAGES, Json, Message, Session, ToolCall
from rwx_lightning.sessions.values import json_object
from rwx_lightning.settings.evaluation import PlaySettings

FINISHED = "the agent finished"  # The usual reason why a session ended.


class CannotGoOnError(Exception):
    """The agent cannot write another turn, because of what the session now holds. The message says why."""


class Agent(Protocol):
    """A model that plays. Many sessions ask it at once, each from its own thread."""

    def reply(self, session: Session, seed: int) -> Reply:
        """Raises `CannotGoOnError`, or `NoAnswerError` if the fault is not the model's."""

    def close(self) -> None:
        """Free the model, and make any session that waits for it give up."""


class Trial(NamedTuple):
    """One try at a task. Both models of a comparison get the same trials."""

    task: Task
    id: str

    @property
    def seed(self) -> int:
        return zlib.crc32(self.id.encode()) >> 2  # Servers take a signed 32-bit number, and each turn adds to it.


def trials_of(tasks: list[Task], samples: int, seed: int) -> list[Trial]:
    return [Trial(task, f"{task.id}/{seed}/{sample}") for task in tasks for sample in range(samples)]


class Game:
    """One trial, as it is played."""

    def __init__(self, trial: Trial, agent: Agent, settings: PlaySettings) -> None:
        self._trial = trial
        self._agent = agent
        self._settings = settings
        self._has_reward = False
        prompt = [message.model_copy(deep=True) for message in trial.task.prompt]
        self._session = Session(id=trial.id, group=trial.task.group, messages=prompt)
        self._facts: Json = {"task": trial.task.id, "prompt_messages": len(prompt), "reward": None}

    def play(self, environments: Environments) -> Session:
        """A session that could not begin, or that a server left unanswered, is `incomplete`."""
        try:
            with environments.opened(self._trial.seed) as remote:
                self._begin(remote, environments.method_schemas)
                self._play_and_score(remote)
        except EnvironmentFaultError as error:
            self._session.outcome = "incomplete"
            self._facts["ended"] = f"the environment could not start: {error}"
        except NoAnswerError as error:
            self._session.outcome = "incomplete"
            self._facts["ended"] = f"there was no reply: {error}"
        return self._session.model_copy(update={"rollout": self._facts})

    def _begin(self, remote: Remote, method_schemas: list[Json]) -> None:
        opening = remote.ask(Host.reset, self._trial.task.fields)
        self._has_reward = opening.has_reward
        request = self._session.messages[-1]
        request.content = (request.content or "") + opening.observation
        if tools := method_schemas + opening.tools:
            self._session.tools = tools

    def _play_and_score(self, remote: Remote) -> None:
        try:
            self._facts["ended"] = self._take_turns(remote)
            self._score(remote.ask(Host.reward, self._messages()))
        except EnvironmentFaultError as error:
            if self._has_reward:
                self._session.outcome = "failure"
            self._facts["ended"] = f"the environment failed: {error}"
            return
        try:
            apply_feedback(json.loads(remote.ask(Host.feedback, self._messages())), self._session.messages)
        except EnvironmentFaultError as error:  # The outcome stands.
            self._facts["ended"] = f"_get_feedback failed: {error}"

    def _take_turns(self, remote: Remote) -> str:
        """Returns why the session ended."""
        messages = self._session.messages
        for _ in range(self._trial.task.max_turns or self._settings.max_turns):
            try:
                reply = self._agent.reply(self._session, self._trial.seed + len(messages))
            except CannotGoOnError as error:
                if len(messages) == len(self._trial.task.prompt):  # The model has had no say yet.
                    raise NoAnswerError(str(error)) from None
                return str(error)
            turn = reply.as_turn(len(messages))
            if len(messages) + len(turn.tool_calls or []) + 2 > MAX_MESSAGES:
                return "it reached the limit on messages"
            messages.append(turn)
            if reply.has_unreadable_call:
                messages.append(Message(role="tool", **tool_error("unreadable call")._asdict()))
            elif turn.tool_calls:
                for call in turn.tool_calls:
                    self._run(call, remote)
            elif user_reply := remote.ask(Host.user_reply, self._messages()):
                messages.append(Message(role="user", content=user_reply))
            else:
                return "its last turn reached max_new_tokens" if reply.is_cut_off else FINISHED
        return FINISHED if self._trial.task.max_turns else "it reached the limit on turns"

    def _run(self, call: ToolCall, remote: Remote) -> None:
        arguments = json_object(call.function.arguments)
        if arguments is None:
            self._record(call, tool_error("the arguments are not valid JSON"))
            return
        try:
            self._record(call, remote.ask(Host.call_tool, call.function.name, arguments))
        except EnvironmentFaultError as error:
            self._record(call, tool_error(error))
            raise

    def _record(self, call: ToolCall, result: ToolResult) -> None:
        message = Message(role="tool", tool_call_id=call.id, name=call.function.name, **result._asdict())
        self._session.messages.append(message)

    def _score(self, reward: float | None) -> None:
        """With no `get_reward`, the session has no outcome, and `curate` can have a judge give it one."""
        if reward is None:
            return
        if not math.isfinite(reward):
            raise EnvironmentFaultError(f"get_reward returned {reward}")
        self._facts["reward"] = reward
        self._session.outcome = "success" if reward >= self._settings.success_reward else "failure"

    def _messages(self) -> list[Json]:
        return [{"content": ""} | message.model_dump(exclude_none=True) for message in self._session.messages]


def facts_of(session: Session) -> Json:
    """What `Game` recorded of a session: its `task`, `prompt_messages`, `reward`, and why it `ended`."""
    return dict((session.model_extra or {})["rollout"])
