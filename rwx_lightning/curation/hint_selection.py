"""Curation's last stage, which runs only with `model.name`. Its imports are late, since they load torch."""

from rwx_lightning.curation.output import Output
from rwx_lightning.logs.reader import Reader
from rwx_lightning.settings.curation import CurateSettings
from rwx_lightning.settings.evaluation import EvaluatedModelSettings


def require_model(settings: EvaluatedModelSettings) -> None:
    """Raise `InputError` unless the model's config, tokenizer and template can be had. No weights are loaded."""
    from rwx_lightning.models.local_model import LocalModel

    assert settings.name
    LocalModel(settings.name, settings, [])


def select_kept_hints(settings: CurateSettings, output: Output) -> None:
    """Rewrite the kept sessions with the best wording of each hint, and publish a report on the hints."""
    from rwx_lightning.hints.selection import select_hints
    from rwx_lightning.hints.selection_report import findings_of

    selection = select_hints(
        lambda: Reader(output.kept),
        source=output.kept,
        destination=output.kept,
        model_settings=settings.model,
        limits=settings.hints,
        seed=0,
    )
    findings_of(selection).publish(output.hints_folder)
