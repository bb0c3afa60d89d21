"""Have the model, and any baseline, play every task. Then write their sessions, and compare them."""

import gc
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path

from rwx_lightning.console import tell, with_progress
from rwx_lightning.environments.process import Environments
from rwx_lightning.environments.tasks import Task, read_tasks
from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import SESSIONS_FILE
from rwx_lightning.evaluation.rollouts.comparison import Played
from rwx_lightning.evaluation.rollouts.journal import JOURNALS, Journal
from rwx_lightning.evaluation.rollouts.playing import Agent, Game, Trial, facts_of, trials_of
from rwx_lightning.evaluation.rollouts.report import findings_of
from rwx_lightning.evaluation.serving import announce_resuming, forget_replies
from rwx_lightning.files import new_file
from rwx_lightning.logs.overwriting import refuse_overwriting
from rwx_lightning.logs.sources import find_files
from rwx_lightning.reports.findings import REPORT_FILE, RESULTS_FILE, Findings
from rwx_lightning.sessions.schema import Function, Message, Session, ToolCall
from rwx_lightning.settings.evaluation import EvaluateSettings

BASELINE_FILE = "baseline_sessions.jsonl"


def run(settings: EvaluateSettings) -> Findings:
    written = [settings.output / name for name in (SESSIONS_FILE, BASELINE_FILE, RESULTS_FILE, REPORT_FILE)]
    refuse_overwriting(dict.fromkeys(written, "output"), find_files(settings.only_input, "input"))
    tasks = read_tasks(settings.only_input, "input")
    environments = Environments(settings, settings.rollouts.timeout)
    trials = trials_of(tasks, settings.rollouts.samples, settings.seed)

    announce_resuming(settings)
    names = [name for name in (settings.model.name, settings.rollouts.baseline) if name]
    starters = {name: _agent_starter(settings, name, tasks) for name in names}
    played = [_play_all(settings, name, starters[name], trials, environments) for name in names]
    for of_model, file in zip(played, (SESSIONS_FILE, BASELINE_FILE), strict=False):
        _write(of_model.sessions, settings.output / file)
    if not settings.rollouts.baseline:  # An earlier run's would pass for this one's.
        (settings.output / BASELINE_FILE).unlink(missing_ok=True)
    is_complete = not any(of_model.incomplete for of_model in played)
    if forget_replies(settings, is_complete) or is_complete:
        shutil.rmtree(settings.output / JOURNALS)
    return findings_of(*played)


def _play_all(
    settings: EvaluateSettings,
    model_name: str,
    start_agent: Callable[[], Agent],
    trials: list[Trial],
    environments: Environments,
) -> Played:
    journal = Journal(settings, model_name, trials)
    unplayed = [trial for trial in trials if trial.id not in journal.sessions]
    if journal.sessions:
        tell(f"Resuming: {model_name} has played {len(journal.sessions):,} of {len(trials):,} sessions.")
    if unplayed:
        agent = start_agent()
        pool = ThreadPoolExecutor(settings.rollouts.concurrency)
        try:
            games = [pool.submit(Game(trial, agent, settings.rollouts).play, environments) for trial in unplayed]
            for game in with_progress(as_completed(games), f"of {len(games):,} sessions played by {model_name}"):
                session = game.result()
                if settings.model.template_kwargs:  # So that it is trained on as it was played.
                    session.template_kwargs = settings.model.template_kwargs
                journal.add(session)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            agent.close()
            pool.shutdown()
        gc.collect()  # The weights must be gone before the next model's are loaded.

    sessions = [journal.sessions[trial.id] for trial in trials]
    if all(session.outcome == "incomplete" for session in sessions):
        raise InputError(f"{model_name} could play no task, as {facts_of(sessions[0])['ended'].rstrip('.')}.")
    return Played(model_name, sessions)


def _agent_starter(settings: EvaluateSettings, model_name: str, tasks: list[Task]) -> Callable[[], Agent]:
    """A local model's name and template are checked now. Its weights are loaded only when it is to play."""
    # Imported late, since a local model needs torch and a server does not.
    if settings.server.base_url:
        from rwx_lightning.evaluation.rollouts.served_agent import ServedAgent

        return partial(ServedAgent, settings, model_name)

    from rwx_lightning.evaluation.rollouts.local_agent import LocalAgent
    from rwx_lightning.models.local_model import LocalModel

    model = LocalModel(model_name, settings.model, ((f"the task {task.id}", _with_a_call(task)) for task in tasks))
    return partial(LocalAgent, model, settings.rollouts, settings.model.max_tokens)


def _with_a_call(task: Task) -> Session:
    """All that the chat template will have to show of a task: its prompt, a tool, a call and a result."""
    call = ToolCall(id="call", type="function", function=Function(name="any_tool", arguments="{}"))
    exchange = [Message(role="assistant", tool_calls=[call]), Message(role="tool", tool_call_id=call.id)]
    tool = {"type": "function", "function": {"name": call.function.name}}
    return Session(id=task.id, tools=[tool], messages=task.prompt + exchange)


def _write(sessions: list[Session], path: Path) -> None:
    with new_file(path, "output") as file:
        for session in sessions:
            file.write(session.line())
