"""What an epoch computes, from a sample of its steps and the model's shape."""

from dataclasses import astuple, dataclass
from itertools import islice
from typing import Any

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.batching.micro_batch import NOT_BORROWED, MicroBatch
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.families import experts_per_token, head_size, is_stacked_by_expert, text_decoder
from rwx_lightning.previewing.recipe import Recipe
from rwx_lightning.reports.page import Table
from rwx_lightning.settings.previewing import PreviewSettings

_SAMPLED_STEPS = 24
_OPERATIONS_PER_WEIGHT = 2  # A multiplication and an addition.
_ATTENTION_BACKWARD = 2.5  # In forward passes.
_SECONDS_PER_HOUR = 3600
_TERA = 1e12


@dataclass
class _Work:
    """The tokens that each model computes, and the query-key pairs of their attention."""

    student_tokens: int = 0
    student_pairs: int = 0
    teacher_tokens: int = 0
    teacher_pairs: int = 0
    targets: int = 0
    unshared_tokens: int = 0

    def add(self, micro: MicroBatch) -> None:
        # A token's position is the number of keys before it.
        self.student_tokens += len(micro.student)
        self.student_pairs += int(micro.student.positions.sum())
        if micro.teacher:
            computed_positions = micro.teacher.positions[micro.borrowed_from == NOT_BORROWED]
            self.teacher_tokens += len(computed_positions)
            self.teacher_pairs += int(computed_positions.sum())
        self.targets += len(micro.targets)
        self.unshared_tokens += micro.unshared_tokens


def epoch_cost(data: SessionDataModule, settings: PreviewSettings, model: Any) -> Table:
    work = _work_of_epoch(data, settings, Backbone(model))

    computed = work.student_tokens + work.teacher_tokens
    saved = 1 - computed / work.unshared_tokens if computed else 0
    seconds = _operations(work, model, settings) / (settings.gpu_tflops * _TERA)
    return [
        ["An epoch", ""],
        ["steps", f"{len(data.train_dataloader()):,}"],
        ["tokens computed", f"{computed:,}"],
        ["computation saved by sharing", f"{saved:.0%}"],
        [f"GPU hours, estimated at {settings.gpu_tflops:g} TFLOP/s", _format_hours(seconds / _SECONDS_PER_HOUR)],
    ]


def _format_hours(hours: float) -> str:
    if hours > 0.01:
        return f"{hours:,.2f}"
    return f"{hours:.1g}"


def _work_of_epoch(data: SessionDataModule, settings: PreviewSettings, backbone: Backbone) -> _Work:
    """Scaled up from the first steps of the shuffled epoch."""
    sample = _Work()
    sampled_sessions = 0
    recipe = Recipe.of(settings)
    for batch in islice(data.train_dataloader(), _SAMPLED_STEPS):
        sampled_sessions += len(batch.session_ids)
        for group in batch.pack(imitate=recipe.imitates, correct=recipe.corrects, as_tree=backbone.takes_trees):
            sample.add(backbone.micro_batch(group, borrow=settings.teacher.weights == "live"))
    return _Work(*(total * data.split.per_epoch // sampled_sessions for total in astuple(sample)))


def _operations(work: _Work, model: Any, settings: PreviewSettings) -> float:
    """The floating-point operations of the layers' weights, of attention and of the output head."""
    # Passes are counted in forward passes. The teacher makes one, and the student these.
    forward = 1
    if settings.model.activation_checkpointing:
        forward += 1
    head_forward = 1  # Checkpointing does not repeat it.
    if Recipe.of(settings).reads_pairs:
        forward += 1  # The reference model's, before the first epoch.
        head_forward += 2  # The reference model's, and one that finds the rewards.
    backward = 1  # For the gradients of the inputs.
    if settings.peft.name == "none":
        backward += 1  # For those of the weights.

    config = model.config.get_text_config()
    attention_width = config.num_attention_heads * head_size(config)
    per_token = _OPERATIONS_PER_WEIGHT * _active_weights(model)
    per_pair = _OPERATIONS_PER_WEIGHT * 2 * attention_width * config.num_hidden_layers  # A key and a value.
    per_target = _OPERATIONS_PER_WEIGHT * model.get_output_embeddings().weight.numel()

    in_layers = per_token * ((forward + backward) * work.student_tokens + work.teacher_tokens)
    in_attention = per_pair * ((forward + _ATTENTION_BACKWARD) * work.student_pairs + work.teacher_pairs)
    in_head = per_target * (head_forward + backward) * work.targets
    return in_layers + in_attention + in_head


def _active_weights(model: Any) -> int:
    """The weights of the layers that one token meets. Of a mixture of experts, it meets only some."""
    active_experts = experts_per_token(model.config.get_text_config())
    embeddings = model.get_input_embeddings().weight
    count = 0
    for name, weight in text_decoder(model).named_parameters():
        if weight is embeddings:
            continue
        if is_stacked_by_expert(name, weight):
            count += weight[0].numel() * active_experts
        else:
            count += weight.numel()
    return count
