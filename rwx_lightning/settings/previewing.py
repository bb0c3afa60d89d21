"""The settings of `preview`."""

from pydantic import Field

from rwx_lightning.settings.common import UserPath
from rwx_lightning.settings.training import TrainSettings


class PreviewSettings(TrainSettings):
    """`preview` takes a training run's settings, and these."""

    html: UserPath | None
    session: str | None
    gpu_tflops: float = Field(gt=0)
    gpu_gb: float = Field(gt=0)
