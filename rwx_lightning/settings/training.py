"""The settings of `train`, and of the commands that take a run's. docs/configuration.md explains each key."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PlainValidator,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rwx_lightning.sessions.schema import Outcome
from rwx_lightning.settings.common import (
    HINT_FORMAT,
    ErrorPatterns,
    HintFormat,
    NonNegative,
    Privacy,
    ReadSettings,
    Settings,
    UserPath,
)

EMA_DECAY = 0.99
BETA = 0.1
MAX_TOKENS = 32_768

TeacherWeights = Literal["live", "frozen", "ema"]
Focus = Literal["span", "turn"]
DivergenceName = Literal["forward", "reverse", "jsd"]


def keeps_float32_weights(precision: str | None) -> str | None:
    if precision in ("bf16-true", "16-true"):
        raise ValueError(f"{precision} would round the trained weights and optimizer state; use bf16-mixed")
    return precision


@dataclass(frozen=True)
class DatasetName:
    """A Hugging Face dataset, on the Hub or in a folder."""

    FORM: ClassVar[str] = "hf:OWNER/NAME[@REVISION][[:SUBSET]:SPLIT]"

    written: str
    name: str
    revision: str | None
    subset: str | None
    split: str | None

    def __str__(self) -> str:
        return self.written

    @property
    def is_local(self) -> bool:
        return Path(self.name).expanduser().is_dir()

    @property
    def location(self) -> str:
        """As `datasets` takes it."""
        return str(Path(self.name).expanduser().resolve()) if self.is_local else self.name


_DATASET_NAME = re.compile(
    r"hf:(//datasets/)?(?P<name>[^@:]+)(@(?P<revision>[^:]+))?((:(?P<subset>[^:]+))?:(?P<split>[^:]+))?"
)

Place = Path | DatasetName  # A path is a file, a folder or a glob.


def _place(value: Any) -> Place:
    if isinstance(value, DatasetName):
        return value
    if isinstance(value, str) and value.startswith("hf:"):
        if not (match := _DATASET_NAME.fullmatch(value)):
            raise ValueError(f"write a dataset as {DatasetName.FORM}")
        return DatasetName(value, **match.groupdict())
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(
            "name a file, a folder, a glob or hf:OWNER/NAME, or a list of them; weights go in data.weights"
        )
    return Path(value).expanduser()


def _places(value: Any) -> Place | list[Place]:
    if not isinstance(value, list | tuple) or not value:
        return _place(value)
    if len(value) == 1:
        return _place(value[0])
    return [_place(item) for item in value]


Places = Annotated[Place | list[Place], PlainValidator(_places)]


def _listed(places: Place | list[Place] | None) -> list[Place]:
    if isinstance(places, list):
        return places
    return [places] if places else []


class Source(NamedTuple):
    """One entry of `data.path` or of `data.val_path`."""

    key: str
    place: Place

    @property
    def short_name(self) -> str:
        """Without the user's folders."""
        if isinstance(self.place, Path):
            return self.place.name
        return Path(self.place.written).name if self.place.is_local else self.place.written


class DataSettings(ReadSettings):
    """`data`: which sessions are read, and how they are dealt into steps."""

    path: Places
    weights: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] | None = None
    val_path: Places | None = None
    sessions_per_step: PositiveInt
    max_tokens: PositiveInt
    max_length: PositiveInt | None
    long: Literal["drop", "window"]
    val_fraction: float = Field(ge=0, lt=1)
    default_outcome: Outcome | None
    cache_dir: UserPath | None
    privacy: Privacy = "drop"
    not_personal: tuple[str, ...] = ()

    @field_validator("weights")
    @classmethod
    def _has_a_weight_for_each_path(cls, weights: list[float] | None, info: ValidationInfo) -> list[float] | None:
        paths = _listed(info.data.get("path"))
        if weights is not None and len(weights) != len(paths):
            raise ValueError(f"give one for each of the {len(paths)} sources in data.path, not {len(weights)}")
        return weights

    @property
    def paths(self) -> list[Place]:
        return _listed(self.path)

    @property
    def sources(self) -> list[Source]:
        """Those to train on come first."""
        to_train_on = [Source("data.path", place) for place in self.paths]
        return to_train_on + [Source("data.val_path", place) for place in _listed(self.val_path)]

    @property
    def hub_datasets(self) -> list[str]:
        """The Hub's names of those that are trained on."""
        names = [place.name for place in self.paths if isinstance(place, DatasetName) and not place.is_local]
        return list(dict.fromkeys(names))


class TeacherSettings(Settings):
    """`teacher`: whose weights it has, and how it is shown a hint."""

    weights: TeacherWeights = "frozen"
    ema_decay: float = Field(EMA_DECAY, ge=0, le=1)
    hint_format: HintFormat = HINT_FORMAT
    earlier_hints: bool = False


class LossSettings(Settings):
    """`loss`: the objective, and the keys of each one."""

    objective: str = "opsd"  # A name in `objectives.OBJECTIVES`.
    beta: float = Field(BETA, gt=0, allow_inf_nan=False)
    kl_weight: NonNegative = Field(alias="lambda")
    imitate: bool
    divergence: DivergenceName = "forward"
    gate: bool | None = None
    focus: Focus = "span"
    correct_reasoning: bool = False

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        if not self.imitate and self.kl_weight == 0:
            raise ValueError("loss.imitate is off and loss.lambda is 0, so nothing would be learned; raise lambda")
        return self


class ModelSettings(Settings):
    """`model`: what is trained, and its chat template."""

    name: str
    chat_template: UserPath | None
    template_kwargs: dict[str, Any]
    activation_checkpointing: bool


class PeftSettings(Settings):
    """`peft`: the adapter, if any, and the learning rates that suit it."""

    name: Literal["lora", "qlora", "none"]
    default_lr: NonNegative
    dpo_lr: NonNegative = 0.0
    r: PositiveInt = 16
    alpha: PositiveInt = 32
    target_modules: str | list[str] = "all-linear"
    start_from: UserPath | None = None

    @model_validator(mode="after")
    def _has_an_adapter_to_start(self) -> Self:
        if self.start_from and self.name == "none":
            raise ValueError("start_from is for adapters; set model.name to the earlier run's model")
        return self


class OptimSettings(Settings):
    """`optim`: the optimizer."""

    name: Literal["adamw", "sgd"]
    lr: NonNegative
    weight_decay: NonNegative = 0.0
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.999)
    limit_steps: bool = True  # Of AdamW.


class SchedulerSettings(Settings):
    """`scheduler`: how the learning rate changes over a run."""

    name: Literal["cosine", "constant"]
    warmup_fraction: float = Field(0.0, ge=0, le=1)


class TrainerSettings(Settings):
    """Lightning's arguments. Those not listed are passed on as they are, and checked by Lightning."""

    model_config = ConfigDict(extra="allow")

    accelerator: str
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true", "fsdp", "hsdp"]
    context_parallel: PositiveInt = 1  # Ours, not Lightning's.
    devices: PositiveInt | Literal["auto", -1] | list[int]
    num_nodes: PositiveInt
    precision: Annotated[str | None, AfterValidator(keeps_float32_weights)]
    max_epochs: PositiveInt | None
    max_steps: PositiveInt | Literal[-1] | None
    accumulate_grad_batches: PositiveInt
    gradient_clip_val: NonNegative | None
    max_time: str | None  # Lightning checks the form of a string, but not that it is one.
    limit_train_batches: PositiveInt | Annotated[float, Field(gt=0, le=1)] | None


class LoggerSettings(Settings):
    """`logger`: where the metrics are sent, besides `metrics.jsonl`."""

    kind: Literal["wandb", "tensorboard", "mlflow", "none"]
    name: str | None = None
    group: str | None = None
    # W&B's.
    project: str | None = None
    entity: str | None = None
    tags: tuple[str, ...] = ()
    offline: bool = False
    # MLflow's.
    experiment: str = "rwx_lightning"
    tracking_uri: str | None = None


class CheckpointSettings(Settings):
    """`checkpoint`: how often one is written, and how many are kept."""

    every_steps: PositiveInt
    keep: PositiveInt


class TrainSettings(Settings):
    """All of conf/train.yaml."""

    run_dir: UserPath
    seed: int = Field(ge=0, lt=2**32)
    error_pattern: ErrorPatterns
    privacy: Privacy
    not_personal: list[str]
    opt_out_list: UserPath | None
    model: ModelSettings
    peft: PeftSettings
    data: DataSettings
    loss: LossSettings
    teacher: TeacherSettings
    optim: OptimSettings
    scheduler: SchedulerSettings
    trainer: TrainerSettings
    logger: LoggerSettings
    checkpoint: CheckpointSettings


class DashboardSettings(Settings):
    """All of conf/dashboard.yaml."""

    project: str
    entity: str | None
    name: str
    objective: str
