"""What an epoch computes, from a sample of its steps and the model's shape."""

from collections import Counter
from typing import Any

from rwx_lightning.batching.batch import micro_batch
from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.models import loading
from rwx_lightning.models.families import text_decoder, why_rows
from rwx_lightning.settings.training import PreviewSettings

_SAMPLED_STEPS = 24


def _sampled_epoch(data: SessionDataModule, settings: PreviewSettings, as_tree: bool) -> Counter[str]:
    """Tokens, and the query-key pairs of attention, scaled from the first steps of the shuffled epoch."""
    sums, sessions = Counter[str](), 0
    for batch, _ in zip(data.train_dataloader(), range(_SAMPLED_STEPS), strict=False):
        sessions += len(batch.session_ids)
        for group in batch.pack(imitate=settings.loss.imitate, correct=settings.loss.kl_weight > 0, as_tree=as_tree):
            micro = micro_batch(group, as_tree, borrow=settings.teacher.weights == "live")
            fed = micro.teacher.positions[micro.borrowed_from < 0] if micro.teacher else micro.borrowed_from
            sums.update(student=len(micro.student), student_pairs=int(micro.student.positions.sum()))
            sums.update(teacher=len(fed), teacher_pairs=int(fed.sum()))
            sums.update(targets=len(micro.targets), unshared=micro.unshared_tokens)
    return Counter({name: total * len(data.train_sessions) // sessions for name, total in sums.items()})


def _active_weights(model: Any) -> float:
    """Those of the layers that one token meets."""
    routed = getattr(model.config.get_text_config(), "num_experts_per_tok", 1)
    decoder = text_decoder(model)
    return sum(
        weight[0].numel() * routed if ".experts." in name and weight.dim() == 3 else weight.numel()
        for name, weight in decoder.named_parameters()
        if weight is not model.get_input_embeddings().weight
    )


def epoch_cost(data: SessionDataModule, settings: PreviewSettings) -> dict[str, str]:
    model = loading.frame(loading.located(settings.model.name))
    config = model.config.get_text_config()
    epoch = _sampled_epoch(data, settings, why_rows(config) is None)
    width = config.num_attention_heads * (
        getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads
    )
    per_token, per_pair = 2 * _active_weights(model), 4 * width * config.num_hidden_layers
    # In forward passes: the backward is one for the inputs and one for trained weights, and 2.5 in attention.
    forwards, backward = 1 + settings.model.activation_checkpointing, 2 if settings.peft.name == "none" else 1
    operations = (
        per_token * ((forwards + backward) * epoch["student"] + epoch["teacher"])
        + per_pair * ((forwards + 2.5) * epoch["student_pairs"] + epoch["teacher_pairs"])
        + 2 * model.get_output_embeddings().weight.numel() * (1 + backward) * epoch["targets"]
    )
    computed, hours = epoch["student"] + epoch["teacher"], operations / (settings.gpu_tflops * 1e12) / 3600
    return {
        "steps": f"{len(data.train_dataloader()):,}",
        "tokens computed": f"{computed:,}",
        "computation saved by sharing": f"{1 - computed / max(1, epoch['unshared']):.0%}" if computed else "0%",
        f"GPU hours, estimated at {settings.gpu_tflops:g} TFLOP/s": f"{hours:,.2f}" if hours > 0.01 else f"{hours:.1g}",
    }
