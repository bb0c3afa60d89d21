"""The settings of `evaluate`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from rwx_lightning.settings.common import HintFormat, NonNegative, ReadSettings, Settings, UserPath
from rwx_lightning.settings.judging import EndpointSettings, JudgeSettings

Task = Literal["hints", "regenerate", "tool_errors", "ab"]


class EvaluatedModelSettings(Settings):
    """The `model` keys: which model to load, and how to render turns and hints for it."""

    name: str | None
    chat_template: UserPath | None
    template_kwargs: dict[str, Any]
    hint_format: HintFormat
    max_length: PositiveInt | None
    max_tokens: PositiveInt
    dtype: Literal["float32", "bfloat16"] | None


class HintSettings(Settings):
    """The `hints` keys: how far a wording must, and may, move the teacher. Both are changes in log-probability."""

    min_effect: NonNegative
    max_side_effect: NonNegative


class RegenerateSettings(Settings):
    """The `regenerate` keys: what to compare with, and how to sample."""

    baseline: str | None
    samples: int = Field(ge=1, le=100)
    temperature: NonNegative
    max_new_tokens: PositiveInt
    unflagged: int = Field(ge=0)
    generations: UserPath | None


class ExperimentSettings(Settings):
    """The `ab` keys: the names of the arms, and how the experiment was planned."""

    control: str
    treatment: str
    treatment_share: float = Field(gt=0, lt=1)
    planned_users: PositiveInt


class EvaluateSettings(ReadSettings):
    """Every key of `evaluate`. The defaults are in conf/evaluate.yaml."""

    task: Task
    input: UserPath | list[UserPath] | dict[str, UserPath]
    output: UserPath
    seed: int = Field(ge=0, lt=2**24)
    model: EvaluatedModelSettings
    hints: HintSettings
    privacy: Literal["drop", "pseudonymize"]
    not_personal: list[str]
    judge: JudgeSettings
    server: EndpointSettings
    regenerate: RegenerateSettings
    ab: ExperimentSettings

    @property
    def inputs(self) -> dict[str, Path]:
        """Each input under the name that the results give it, which is its path unless the user chose one."""
        if isinstance(self.input, dict):
            return self.input
        if isinstance(self.input, list):
            return {str(path): path for path in self.input}
        return {str(self.input): self.input}

    @property
    def only_input(self) -> Path:
        """The input of a task that takes just one, as all but `tool_errors` do."""
        (path,) = self.inputs.values()
        return path

    @model_validator(mode="after")
    def _suits_its_task(self) -> Self:
        has_too_many = len(self.inputs) > 1 and self.task != "tool_errors"
        if has_too_many or not self.inputs:
            raise ValueError(f"input: name one file, folder or glob for task={self.task}")
        needs_model = self.task in ("hints", "regenerate") and not self.regenerate.generations
        if needs_model and not self.model.name:
            raise ValueError(f"model.name: task={self.task} needs a model")
        return self
