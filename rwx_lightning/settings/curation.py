"""The settings of `curate`."""

from typing import Any, Self

from pydantic import Field, model_validator

from rwx_lightning.sessions.schema import Outcome
from rwx_lightning.settings.common import ConvertSettings, Privacy, Settings, UserPath
from rwx_lightning.settings.evaluation import EvaluatedModelSettings, HintSettings
from rwx_lightning.settings.judging import JudgeSettings


class StageSettings(Settings):
    """The `stages` keys: which stages of curation run."""

    screening: bool
    outcome: bool
    feedback: bool
    tool_errors: bool
    hints: bool


class CurateSettings(ConvertSettings):
    """Every key of `curate`. The defaults are in conf/curate.yaml."""

    privacy: Privacy
    not_personal: list[str]
    name_model: str | None
    min_difficulty: int = Field(ge=1, le=5)
    default_outcome: Outcome | None
    artifacts_dir: UserPath | None
    rules: UserPath | None = None
    stages: StageSettings
    judge: JudgeSettings
    model: EvaluatedModelSettings
    hints: HintSettings
    dry_run: bool
    shards: int = Field(ge=1, le=1000)
    executor: dict[str, Any]

    @model_validator(mode="after")
    def _keeps_sessions_private(self) -> Self:
        if self.privacy == "none" and self.judge.base_url:
            raise ValueError("privacy: a judge is sent only sessions that have passed it; use drop or pseudonymize")
        return self
