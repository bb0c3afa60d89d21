"""The settings of `evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from rwx_lightning.settings.common import HintFormat, NonNegative, Privacy, ReadSettings, Settings, UserPath
from rwx_lightning.settings.judging import EndpointSettings, JudgeSettings

Task = Literal["hints", "regenerate", "rollouts", "tool_errors", "ab"]

MAX_TURNS = 1000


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


class EnvironmentSettings(Settings):
    """Where a task's tools and reward come from: a class, an MCP server, or both."""

    env: str | None
    mcp: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)] | None


class PlaySettings(Settings):
    """The `rollouts` keys that say how a task is played."""

    samples: int = Field(ge=1, le=100)
    temperature: NonNegative
    max_turns: int = Field(ge=1, le=MAX_TURNS)
    max_new_tokens: PositiveInt
    success_reward: float = Field(allow_inf_nan=False)
    timeout: float = Field(gt=0, le=86_400)
    concurrency: int = Field(ge=1, le=1024)


class RolloutSettings(PlaySettings):
    """All the `rollouts` keys of `evaluate`."""

    baseline: str | None


class ExperimentSettings(Settings):
    """The `ab` keys: the names of the arms, and how the experiment was planned."""

    control: str
    treatment: str
    treatment_share: float = Field(gt=0, lt=1)
    planned_users: PositiveInt


class EvaluateSettings(ReadSettings, EnvironmentSettings):
    """Every key of `evaluate`. The defaults are in conf/evaluate.yaml."""

    task: Task
    input: UserPath | list[UserPath] | dict[str, UserPath]
    output: UserPath
    seed: int = Field(ge=0, lt=2**24)
    model: EvaluatedModelSettings
    hints: HintSettings
    privacy: Privacy
    not_personal: list[str]
    judge: JudgeSettings
    server: EndpointSettings
    regenerate: RegenerateSettings
    rollouts: RolloutSettings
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
        needs_model = self.task in ("hints", "regenerate", "rollouts") and not self.regenerate.generations
        if needs_model and not self.model.name:
            raise ValueError(f"model.name: task={self.task} needs a model")
        if self.task == "rollouts" and not (self.env or self.mcp):
            raise ValueError(
                "env: task=rollouts needs an environment, such as env=my_module.MyClass, or a server in mcp"
            )
        if self.task == "rollouts" and self.server.base_url and self.privacy == "pseudonymize":
            raise ValueError("privacy: tools cannot act on stand-ins; set drop, or none if the server may see the data")
        if self.task != "rollouts" and self.privacy == "none":
            raise ValueError("privacy: set drop or pseudonymize, as none is only for task=rollouts")
        return self

    @property
    def gate_mode(self) -> Literal["drop", "pseudonymize"]:
        return "pseudonymize" if self.privacy == "pseudonymize" else "drop"
