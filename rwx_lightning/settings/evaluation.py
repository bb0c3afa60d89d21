"""The settings of `evaluate`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    model_validator,
)

from rwx_lightning.settings.common import HintFormat, NonNegative, ReadSettings, Settings, UserPath
from rwx_lightning.settings.judging import EndpointSettings, JudgeSettings


class EvaluatedModelSettings(Settings):
    name: str | None
    chat_template: UserPath | None
    template_kwargs: dict[str, Any]
    hint_format: HintFormat
    max_length: PositiveInt | None
    max_tokens: PositiveInt
    dtype: Literal["float32", "bfloat16"] | None


class HintSettings(Settings):
    min_effect: NonNegative
    max_side_effect: NonNegative


class RegenerateSettings(Settings):
    baseline: str | None
    samples: int = Field(ge=1, le=100)
    temperature: NonNegative
    max_new_tokens: PositiveInt
    unflagged: int = Field(ge=0)
    generations: UserPath | None


class ExperimentSettings(Settings):
    control: str
    treatment: str
    treatment_share: float = Field(gt=0, lt=1)
    planned_users: PositiveInt


class HintTaskSettings(ReadSettings):
    """As much as `curate` needs to select hints."""

    task: Literal["hints", "regenerate", "tool_errors", "ab"]
    input: UserPath | list[UserPath] | dict[str, UserPath]
    output: UserPath
    seed: int = Field(ge=0, lt=2**24)
    model: EvaluatedModelSettings
    hints: HintSettings

    @property
    def inputs(self) -> dict[str, Path]:
        if isinstance(self.input, dict):
            return self.input
        return {str(path): path for path in (self.input if isinstance(self.input, list) else [self.input])}

    @property
    def only_input(self) -> Path:
        return next(iter(self.inputs.values()))


class EvaluateSettings(HintTaskSettings):
    privacy: Literal["drop", "pseudonymize"]
    not_personal: list[str]
    judge: JudgeSettings
    server: EndpointSettings
    regenerate: RegenerateSettings
    ab: ExperimentSettings

    @model_validator(mode="after")
    def _suits_its_task(self) -> Self:
        if not self.inputs or (len(self.inputs) > 1 and self.task != "tool_errors"):
            raise ValueError(f"input: name one file, folder or glob for task={self.task}")
        if not self.model.name and self.task in ("hints", "regenerate") and not self.regenerate.generations:
            raise ValueError(f"model.name: task={self.task} needs a model")
        return self
