"""The settings of `train`, and of the commands that take a run's. docs/configuration.md explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PositiveInt,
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

TeacherWeights = Literal["live", "frozen", "ema"]
Focus = Literal["span", "turn"]
DivergenceName = Literal["forward", "reverse", "jsd"]


def keeps_float32_weights(precision: str | None) -> str | None:
    if precision in ("bf16-true", "16-true"):
        raise ValueError(f"{precision} would round the trained weights and optimizer state; use bf16-mixed")
    return precision


class DataSettings(ReadSettings):
    """`data`: which sessions are read, and how they are dealt into steps."""

    path: UserPath
    sessions_per_step: PositiveInt
    max_tokens: PositiveInt
    max_length: PositiveInt | None
    long: Literal["drop", "window"]
    val_fraction: float = Field(ge=0, lt=1)
    default_outcome: Outcome | None
    cache_dir: UserPath | None
    privacy: Privacy = "drop"
    not_personal: tuple[str, ...] = ()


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
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true", "fsdp"]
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
    """`logger`: the W&B run."""

    kind: Literal["wandb", "none"]
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: tuple[str, ...] = ()
    offline: bool = False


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


class PreviewSettings(TrainSettings):
    """`preview` takes a training run's settings, and these."""

    html: UserPath | None
    session: str | None
    gpu_tflops: float = Field(gt=0)


class ExportSettings(Settings):
    """All of conf/export.yaml."""

    run_dir: UserPath
    output: UserPath
    checkpoint: PositiveInt | UserPath | None
    format: Literal["merged", "adapter"]
    dtype: Literal["float32", "bfloat16"]


class DashboardSettings(Settings):
    """All of conf/dashboard.yaml."""

    project: str
    entity: str | None
    name: str
    objective: str
