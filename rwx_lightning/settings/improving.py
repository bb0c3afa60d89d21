"""The settings of `improve`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from rwx_lightning.settings.common import Privacy, Settings, UserPath
from rwx_lightning.settings.evaluation import EnvironmentSettings, PlaySettings
from rwx_lightning.settings.judging import JudgeSettings


def _as_list(overrides: Any) -> Any:
    return shlex.split(overrides) if isinstance(overrides, str) else overrides


Overrides = Annotated[list[str], BeforeValidator(_as_list)]


class StartingModelSettings(Settings):
    """The `model` keys."""

    name: str
    chat_template: UserPath | None
    template_kwargs: dict[str, Any]


class ImproveSettings(EnvironmentSettings):
    """Every key of `improve`. The defaults are in conf/improve.yaml."""

    input: UserPath
    output: UserPath
    rounds: int = Field(ge=1, le=100)
    held_out: float | UserPath
    seed: int = Field(ge=0, lt=2**16)
    privacy: Privacy
    not_personal: list[str]
    model: StartingModelSettings
    rollouts: PlaySettings
    judge: JudgeSettings
    curate: Overrides
    train: Overrides
    evaluate: Overrides

    @property
    def plays_tasks(self) -> bool:
        return bool(self.env or self.mcp)

    @model_validator(mode="after")
    def _suits_its_input(self) -> Self:
        if not (isinstance(self.held_out, Path) or 0 < self.held_out < 1):
            raise ValueError("held_out: give a share between 0 and 1, or a file of tasks")
        if self.mcp and not self.env:
            raise ValueError("env: models are compared by reward, so name a class with get_reward beside mcp")
        if not self.plays_tasks and self.rounds > 1:
            raise ValueError("rounds: a second round needs new sessions, and so an environment; set env")
        if not self.plays_tasks and isinstance(self.held_out, Path):
            raise ValueError("held_out: with logs and no environment, give the share of sessions to hold out")
        return self
