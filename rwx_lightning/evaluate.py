"""Measure hints, mistakes, rollouts or logs: `python -m rwx_lightning.evaluate task=TASK ...`."""

from collections.abc import Callable
from typing import Any

from rwx_lightning.command import command
from rwx_lightning.files import locked_folder
from rwx_lightning.logs.sources import find_files
from rwx_lightning.reports.findings import Findings
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.evaluation import EvaluateSettings, Task


@command("evaluate")
def main(config: dict[str, Any]) -> None:
    settings = validated(EvaluateSettings, **config)
    for path in settings.inputs.values():
        find_files(path, "input")  # A wrong path should be reported before anything is loaded or made.
    with locked_folder(settings.output, "output"):
        run = _imported(settings.task)
        findings = run(settings)
        findings.publish(settings.output)


def _imported(task: Task) -> Callable[[EvaluateSettings], Findings]:
    """Only the chosen task is imported, so that one which needs no torch does not wait for it."""
    match task:
        case "hints":
            from rwx_lightning.evaluation.hints import run
        case "regenerate":
            from rwx_lightning.evaluation.regenerate.task import run
        case "rollouts":
            from rwx_lightning.evaluation.rollouts.task import run
        case "tool_errors":
            from rwx_lightning.evaluation.tool_errors.task import run
        case "ab":
            from rwx_lightning.evaluation.ab.task import run
    return run


if __name__ == "__main__":
    main()
