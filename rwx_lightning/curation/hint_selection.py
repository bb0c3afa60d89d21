"""Curation's last stage, which runs only with `model.name`. Its imports are late, since they load torch."""

from rwx_lightning.curation.funnel import Funnel
from rwx_lightning.curation.output import Output
from rwx_lightning.logs.reader import Reader
from rwx_lightning.reports.findings import REPORT_FILE
from rwx_lightning.settings.curation import CurateSettings
from rwx_lightning.settings.evaluation import EvaluatedModelSettings


def require_model(settings: EvaluatedModelSettings) -> None:
    """Raise `InputError` unless the model's config, tokenizer and template can be had. No weights are loaded."""
    from rwx_lightning.models.local_model import LocalModel

    assert settings.name
    LocalModel(settings.name, settings, [])


def select_kept_hints(settings: CurateSettings, output: Output, funnel: Funnel) -> str:
    """Rewrite the kept sessions with the best wording of each hint. Returns a note that names the report on them."""
    from rwx_lightning.hints.selection import select_hints
    from rwx_lightning.hints.selection_report import findings_of, removed_hints

    selection = select_hints(
        lambda: Reader(output.kept),
        source=output.kept,
        destination=output.kept,
        model_settings=settings.model,
        limits=settings.hints,
        seed=0,
    )
    funnel.remove_hints(removed_hints(selection))
    findings = findings_of(selection, output.kept)
    findings.write(output.hints_folder)
    return f"{findings.conclusion.answer} See {output.hints_folder / REPORT_FILE}."
