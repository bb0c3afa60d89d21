"""The model card: how a model was trained, how it scored, and the command that serves it."""

from pathlib import Path

from jinja2 import Template

from rwx_lightning.objectives import objective_named
from rwx_lightning.run_folder import Row
from rwx_lightning.running.exporting.restoring import Trained
from rwx_lightning.running.exporting.serving import Serving

_TEMPLATE = Path(__file__).with_name("model_card.md.jinja")


def model_card(trained: Trained, history: list[Row], serving: Serving) -> str:
    run, step = trained.run, trained.step
    objective = objective_named(run["config"]["loss"]["objective"])
    validations = [row for row in history if _has_validation(row) and row["step"] <= step]
    results = []
    for name, label in objective.figures.summary.items():
        metric = f"val/{name}"
        if validations and metric in validations[-1]:
            results.append((label, validations[0][metric], validations[-1][metric]))

    base = run["base"]
    is_local = Path(base).is_absolute()
    if is_local:
        base = Path(base).name  # A card is published, and should not show the user's folders.
    template = Template(_TEMPLATE.read_text(encoding="utf-8"), trim_blocks=True, keep_trailing_newline=True)
    return template.render(
        run,
        base=base,
        is_local=is_local,
        is_adapter=serving.is_adapter,
        serving=serving,
        objective=objective.card_text(run["config"], run["counts"]),
        step=step,
        validations=validations,
        results=results,
    )


def _has_validation(row: Row) -> bool:
    return any(name.startswith("val/") for name in row)
