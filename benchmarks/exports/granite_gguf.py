"""Convert a dense Granite 4 export to GGUF, in float32. conda-forge's llama.cpp comes without its converter."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors import safe_open

_PLAIN_WEIGHTS = {
    "input_layernorm": "attn_norm",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "shared_mlp.output_linear": "ffn_down",
}


def convert(export: Path, target: Path) -> None:
    config = json.loads((export / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "granite")
    _add_shape(writer, config)
    _add_tokenizer(writer, export)
    for name, weight in _weights(export, config):
        writer.add_tensor(f"{name}.weight", np.ascontiguousarray(weight))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, export: Path) -> None:
    tokenizer = json.loads((export / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for token in tokenizer["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for the regular expression by which Granite 4 splits text.
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    gguf.SpecialVocab(export, load_merges=True).add_to_gguf(writer)  # llama.cpp's own reader of template and stops.


def _weights(export: Path, config: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    with safe_open(export / "model.safetensors", "numpy") as file:

        def weight(name: str) -> np.ndarray:
            return file.get_tensor(f"{name}.weight")

        yield "token_embd", weight("model.embed_tokens")
        yield "output_norm", weight("model.norm")
        if not config["tie_word_embeddings"]:
            yield "output", weight("lm_head")
        for number in range(config["num_hidden_layers"]):
            layer, block = f"model.layers.{number}", f"blk.{number}"
            for name, gguf_name in _PLAIN_WEIGHTS.items():
                yield f"{block}.{gguf_name}", weight(f"{layer}.{name}")
            yield f"{block}.attn_q", _paired(weight(f"{layer}.self_attn.q_proj"), config["num_attention_heads"])
            yield f"{block}.attn_k", _paired(weight(f"{layer}.self_attn.k_proj"), config["num_key_value_heads"])
            gate, up = np.split(weight(f"{layer}.shared_mlp.input_linear"), 2)
            yield f"{block}.ffn_gate", gate
            yield f"{block}.ffn_up", up


def _paired(projection: np.ndarray, heads: int) -> np.ndarray:
    """RoPE turns neighbouring rows together in llama.cpp, and a row of each half of a head in Transformers."""
    halves = projection.reshape(heads, 2, -1, projection.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(projection.shape)
