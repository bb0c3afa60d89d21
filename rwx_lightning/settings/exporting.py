"""The settings of `export`."""

import re
from typing import Literal

from pydantic import PositiveInt, field_validator

from rwx_lightning.settings.common import Settings, UserPath


class ExportSettings(Settings):
    """All of conf/export.yaml."""

    run_dir: UserPath
    output: UserPath
    checkpoint: PositiveInt | UserPath | None
    format: Literal["merged", "adapter"]
    dtype: Literal["float32", "bfloat16"]
    push_to: str | None = None
    private: bool = True

    @field_validator("push_to")
    @classmethod
    def _names_its_owner(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[\w.-]+/[\w.-]+", name):
            raise ValueError("name a repository as OWNER/NAME")
        return name
