"""Tiny models, a tiny tokenizer, and sessions written for the tests."""

import json
import random
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
    masking_utils,
)

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "data_fixtures/sessions.jsonl"
PUBLIC_DATA = ROOT.parent / "shared/data"
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.exists(), reason="needs the data that tests/README.md lists")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
VOCABULARY = 512
SEARCH = {
    "type": "function",
    "function": {
        "name": "search",
        "description": "Search.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string", "description": "Words."}}},
    },
}


def template(name):
    return (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")


@cache
def _trained_tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=460, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([template("qwen3"), FIXTURES.read_text()[:4000], "a\n\n" * 99], trainer)
    return backend.to_str()


def tiny_tokenizer(chat_template="qwen2_5", special=("<|im_start|>",)):
    """Byte-level BPE, with Qwen's control tokens."""
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_tokenizer()), eos_token="<|im_end|>", pad_token="<|im_end|>"
    )
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.chat_template = template(chat_template)
    return tokenizer


def tokenizer_for(name):
    """The tiny tokenizer, with the template's markers as control tokens."""
    markers = set(
        re.findall(r"<[|｜][^<>\s'\"]+>|<[a-z_]+\|>|<\w+_of_\w+>|</?assistant>|\[/?[A-Z_]+\]", template(name))  # noqa: RUF001
    )
    tokenizer = tiny_tokenizer(name, sorted(markers | {"<s>"}))
    tokenizer.bos_token = "<s>"
    return tokenizer


EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
SHARED_EXPERTS = {"num_experts": 4, "shared_expert_intermediate_size": 16, **EXPERTS}
LATENT = {"n_routed_experts": 4, "first_k_dense_replace": 1, "head_dim": ..., "num_key_value_heads": 4, **EXPERTS}
LATENT |= {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16}
INDEXER = {"index_topk": 24, "index_head_dim": 16, "index_n_heads": 32}  # With few heads, scores would tie at zero.
SPARSE = ("glm_moe_dsa", "glm5_next_text", "qwen4_text")
DELTA_NET = {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8}
DELTA_NET |= {"linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
# What each type needs to be tiny, with every feature that it has in reach of a short session.
FEATURES = {
    "mistral": {"sliding_window": 40},
    "qwen2": {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1},
    "qwen3": {"use_sliding_window": True, **WINDOWS},
    "qwen3_moe": {"num_experts": 4, "output_router_logits": True, "use_sliding_window": True, "sliding_window": 40}
    | EXPERTS,
    "glm4_moe": {"n_routed_experts": 4, "first_k_dense_replace": 1, **EXPERTS},
    "granite": {"logits_scaling": 4.0, "embedding_multiplier": 3.0, "attention_multiplier": 0.1},
    "granitemoehybrid": {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "logits_scaling": 4.0}
    | {"num_local_experts": 4, "num_experts_per_tok": 2, "shared_intermediate_size": 16, "head_dim": ...}
    | {"hidden_size": 64, "mamba_n_heads": 8, "attention_multiplier": 0.1, "residual_multiplier": 0.5},
    "smollm3": {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 40},
    "gemma2": {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.5, **WINDOWS},
    "gemma3_text": WINDOWS,
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, **WINDOWS},
    "gemma4_text": {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "global_head_dim": 32, "sliding_window": 8}
    | {"layer_types": WINDOWS["layer_types"] * 2, "vocab_size_per_layer_input": VOCABULARY}
    | {"hidden_size_per_layer_input": 8, "final_logit_softcapping": 2.0},
    "phi": {"head_dim": ..., "hidden_size": 64},
    "phi3": {"head_dim": ..., "hidden_size": 64, "sliding_window": 40},
    "olmo3": WINDOWS,
    "ministral": WINDOWS,
    "ministral3": {
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 128.0, "llama_4_scaling_beta": 0.5}
        | {"original_max_position_embeddings": 32}
    },
    "deepseek_v3": LATENT | {"v_head_dim": 8, "n_group": 1, "topk_group": 1},
    "glm4_moe_lite": LATENT | {"v_head_dim": 32},
    "glm_moe_dsa": LATENT | INDEXER | {"num_hidden_layers": 3, "indexer_types": ["full", "shared", "full"]},
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET | SHARED_EXPERTS,
    "qwen3_next": DELTA_NET | SHARED_EXPERTS | {"layer_types": ["full_attention", "linear_attention"]},
    "qwen4_text": DELTA_NET
    | {"hc_count": 2, "hc_lowrank": 8, "indexer_n_heads": 32, "indexer_head_dim": 16, "indexer_budget": 24},
    "glm5_next_text": LATENT
    | INDEXER
    | {"layer_types": ["full_attention", "linear_attention"], "mlp_layer_types": ["dense", "sparse"], "hc_mult": 2}
    | {"qk_rope_head_dim": 0, "index_kpool": 4, "linear_head_dim": 8, "linear_num_heads": 2, "hc_sinkhorn_iters": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["full_attention", "conv"], "num_dense_layers": 1, "num_experts": 4, **EXPERTS},
    "nemotron_h": {"layers_block_type": ["mamba", "attention", "mlp"], "num_hidden_layers": ..., "chunk_size": 32}
    | {"mamba_num_heads": 4, "mamba_head_dim": 8, "n_groups": 2, "ssm_state_size": 8},
    "cohere": {"logit_scale": 0.25},
    "gpt2": {"head_dim": ...},
}


def _model_of(model_type, shape):
    if model_type in SPARSE and not hasattr(masking_utils, "create_compression_mask"):
        pytest.skip("sparse attention takes trees only in later versions of Transformers")
    if model_type == "glm5_next_text":  # It comes only with its vision tower.
        vision = {"depth": 1, "hidden_size": 8, "num_heads": 1, "intermediate_size": 8, "out_hidden_size": 32}
        config = AutoConfig.for_model("glm5_next", text_config=shape, vision_config=vision)
        return AutoModelForImageTextToText.from_config(config)
    attention = "eager" if model_type == "gemma2" else None  # Transformers' default leaves out its cap.
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **shape), attn_implementation=attention)


def tiny_model(model_type="llama", lora=False, **changes):
    torch.manual_seed(0)
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 4096,
        "initializer_range": 0.2,  # Large enough for attention to matter.
        "pad_token_id": None,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    shape = {key: value for key, value in (shape | FEATURES.get(model_type, {}) | changes).items() if value is not ...}
    model = _model_of(model_type, shape)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # At random, a recurrent state would be gone within a token or two.
            weight.data = torch.linspace(-5, 0, weight.numel()).view_as(weight)
    if lora:
        targets = "all-linear" if lora is True else lora
        model = get_peft_model(model, LoraConfig(r=4, lora_alpha=8, target_modules=targets, lora_dropout=0.3))
        for name, weight in model.named_parameters():
            if "lora_B" in name:  # At zero it would hide the gradient of lora_A.
                torch.nn.init.normal_(weight, std=0.1)
    return model.eval()


def user(text):
    return {"role": "user", "content": text}


def answer(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def call(*arguments, content=None, **fields):
    functions = [{"name": "search", "arguments": text} for text in arguments]
    calls = [{"id": f"call0000{n}", "type": "function", "function": function} for n, function in enumerate(functions)]
    return answer(content, tool_calls=calls, **fields)


def result(text, number=0):
    return {"role": "tool", "tool_call_id": f"call0000{number}", "name": "search", "content": text}


def hinted(hint="Use month."):
    return {"is_bad_turn": True, "hint": hint}


def session(name, *messages, outcome="success", **fields):
    return {"id": name, "outcome": outcome, "messages": list(messages), **fields}


def write(folder, sessions, name="sessions.jsonl"):
    path = Path(folder) / name
    path.write_text("".join(json.dumps(row) + "\n" for row in sessions))
    return path


def fixed_sessions():
    """Every route, shared prefixes, a repeated session, reasoning, and two hints in one session."""
    system = {"role": "system", "content": "You search the news."}
    recovers = [
        system,
        user("Fusion news?"),
        call('{"query": "year"}', reasoning_content="A year then.", faulty_span="year", **hinted()),
        result("invalid"),
        call('{"query": "fusion"}', '{"query": "tokamak"}', content="Again.", reasoning_content="Try words."),
        result("two stories"),
        result("none", 1),
        answer("There are none.", **hinted("Report the stories.")),
        user("You found two."),
        answer("Two stories."),
    ]
    return [
        session("recovers", *recovers, tools=[SEARCH]),
        session("repeat", *recovers, tools=[SEARCH]),
        session("fails", *recovers[:2], answer("No.", **hinted("Search.")), outcome="failure", tools=[SEARCH]),
        session("clean", system, user("Hello"), answer("Hi.", reasoning_content="Greet."), user("Bye"), answer("Bye.")),
        session("no-hint", user("2+2?"), answer("5", is_bad_turn=True), user("No."), answer("4")),
        session("weight", user("2+2?"), answer("Hm.", weight=0), user("Well?"), answer("\nFour.")),
        session("twice", user("Go"), answer("One."), answer("Two.", **hinted("Stop at one."))),
    ]


def random_sessions(seed, count=8):
    draw = random.Random(seed)

    def text():
        return " ".join(draw.choices(["the", "search", "month", "é", "{x}", "W-3", "1", "news."], k=draw.randint(1, 4)))

    def labels():
        thought = {"reasoning_content": text()} if draw.random() < 0.4 else {}
        return thought | draw.choice([{}, {}, {}, hinted(text()), hinted(text()), {"is_bad_turn": True}, {"weight": 0}])

    sessions = []
    for number in range(count):
        messages = [{"role": "system", "content": draw.choice(["Be brief.", "Be brief and kind."])}]
        for _ in range(draw.randint(1, 3)):
            messages.append(user(text()))
            for _ in range(draw.randint(0, 2)):
                messages += [call(json.dumps({"query": text()}), **labels()), result(text())]
            messages.append(answer(text(), **labels()))
        if sessions and draw.random() < 0.3:  # Forks from another session in mid-conversation.
            messages = draw.choice(sessions)["messages"][:2] + messages[2:]
        for message in messages:
            if len(message.get("hint", "")) % 3:  # Most mistakes have a span: their text's last word.
                said = message["content"] or json.loads(message["tool_calls"][0]["function"]["arguments"])["query"]
                message["faulty_span"] = said.split()[-1]
        sessions.append(session(f"s{number}", *messages, outcome=draw.choice(["success", "success", "failure"])))
    return sessions
