"""Create a W&B workspace for training runs: `python -m rwx_lightning.dashboard`."""

from typing import Any

from rwx_lightning.command import command
from rwx_lightning.console import tell
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.extras import needing_extra
from rwx_lightning.objectives import objective_named
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import DashboardSettings


def workspace(entity: str, project: str, name: str, objective: str = "opsd") -> Any:
    figures = objective_named(objective, "objective").figures
    with needing_extra("dashboard", "The dashboard"):
        import wandb_workspaces.reports.v2 as reports
        from wandb_workspaces import workspaces

    sections = []
    for heading, panels in figures.sections.items():
        curves = [reports.LinePlot(title=panel.title, x="step", y=list(panel.metrics)) for panel in panels]
        sections.append(workspaces.Section(name=heading, panels=curves, is_open=True))
    comparisons = [
        reports.ScatterPlot(
            title=f"Held-out {label} by {figures.swept}",
            x=reports.Config(f"loss.{figures.swept}"),
            y=reports.SummaryMetric(f"val/{metric}"),
        )
        for metric, label in figures.compared.items()
    ]
    heading = f"{figures.swept.capitalize()} comparison"
    sections.append(workspaces.Section(name=heading, panels=comparisons, is_open=True))
    return workspaces.Workspace(entity=entity, project=project, name=name, sections=sections)


@command("dashboard")
def main(config: dict[str, Any]) -> None:
    settings = validated(DashboardSettings, **config)
    planned = workspace(settings.entity or "", settings.project, settings.name, settings.objective)
    import wandb

    if not wandb.login(prompt=False, verify=False):
        raise InputError("W&B has no API key; run `wandb login`. Each run folder has the same curves in curves.html.")
    with blaming("project: W&B did not save the workspace", "check entity and project, and log a run there first"):
        planned.entity = settings.entity or wandb.Api().default_entity
        saved = planned.save()
    tell(f"Workspace: {saved.url}")


if __name__ == "__main__":
    main()
