"""What must hold of the model, the trainer and the data before the first step."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from peft import PeftModel

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.distributed.fsdp_strategy import FSDP2Strategy
from rwx_lightning.errors import InputError
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.settings.training import keeps_float32_weights


def check_trainer(model: Any, trainer: Trainer) -> None:
    """Refuse a strategy or a precision under which this model would not be trained exactly."""
    strategy = trainer.strategy
    is_known = isinstance(strategy, SingleDeviceStrategy | DDPStrategy | FSDP2Strategy)
    if not is_known or isinstance(strategy, DeepSpeedStrategy):
        raise InputError(
            f"trainer.strategy: {type(strategy).__name__} is not supported; "
            "use one device, ddp or rwx_lightning.FSDP2Strategy()."
        )
    if getattr(model, "is_quantized", False):
        if not (isinstance(model, PeftModel) and getattr(model, "is_loaded_in_4bit", False)):
            raise InputError("model.name: of quantised models, only LoRA on bitsandbytes' 4 bits can be trained.")
        if isinstance(strategy, FSDP2Strategy):
            raise InputError("trainer.strategy: a 4-bit base cannot be sharded; use trainer=ddp, or peft=lora.")
    try:
        keeps_float32_weights(str(trainer.precision))
    except ValueError as error:
        raise InputError(f"trainer.precision: {error}.") from None


def data_of(trainer: Trainer) -> SessionDataModule:
    """A loader passed on its own would not know its rank or epoch, and every rank would train on every session."""
    data = getattr(trainer, "datamodule", None)
    if not isinstance(data, SessionDataModule):
        raise InputError("The module needs the data module itself: pass datamodule=SessionDataModule(...).")
    return data


def check_data(data: SessionDataModule, backbone: Backbone, reads_pairs: bool) -> None:
    """Refuse data that is of the wrong kind, that the model cannot read, or that differs between ranks."""
    if data.pairs != reads_pairs:
        raise InputError("pairs: DPOModule needs SessionDataModule(pairs=True), and OPSDModule needs it false.")
    limit = backbone.position_limit
    if limit and data.store.longest_path > limit:
        raise InputError(
            f"data.max_length: a turn ends at token {data.store.longest_path:,}, hints included, but this model's "
            f"positions are fixed only up to {limit:,}; set a lower limit."
        )
    if data.store.largest_token >= backbone.head.vocabulary:
        raise InputError(
            f"model.name: the tokenizer gives id {data.store.largest_token:,}, but the model has only "
            f"{backbone.head.vocabulary:,} tokens; use the model's own tokenizer, or resize its embeddings."
        )
    identities = backbone.mesh.from_every_rank(data.state_dict()["identity"])
    if any(identity != identities[0] for identity in identities):
        raise InputError("data.path: the ranks read different sessions; give every node the same file and seed.")
