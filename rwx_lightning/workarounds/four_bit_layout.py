"""Keep bitsandbytes' 4-bit weights in the layout that can be trained through."""

from torch import nn


def keep_four_bit_layout(model: nn.Module) -> None:
    """Hide the processor's AVX-512 BF16 instructions from the model's 4-bit layers.

    With them, a layer in evaluation mode repacks its weight for inference, in place, and has no option not to.
    Validation would so change the weights under the training steps that follow it.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]
