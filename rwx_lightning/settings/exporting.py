"""The settings of `export`."""

from typing import Literal

from pydantic import PositiveInt

from rwx_lightning.settings.common import Settings, UserPath


class ExportSettings(Settings):
    """All of conf/export.yaml."""

    run_dir: UserPath
    output: UserPath
    checkpoint: PositiveInt | UserPath | None
    format: Literal["merged", "adapter"]
    dtype: Literal["float32", "bfloat16"]
