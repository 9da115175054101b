"""Toy configs of today's families, each as its makers publish it. `docs/training.md` lists them."""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.conversion_mapping import get_model_conversion_mapping

from adapt.model.layers import guard_per_layer_embeddings
from tests.tiny_models import SHAPES, VOCABULARY

_TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
_DECODER = {**SHAPES["llama"], **_TOKENS, "initializer_range": 0.1}
_HEADS = {**_DECODER, "head_dim": 8}
_SLIDING = {**_HEADS, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_LINEAR_ROPE = {"rope_type": "linear", "factor": 8.0, "rope_theta": 123.0}
_GEMMA3 = {
    **_SLIDING,
    "rope_parameters": {
        "full_attention": _LINEAR_ROPE,
        "sliding_attention": {"rope_type": "default", "rope_theta": 45.0},
    },
}
_PAD = 190  # Its embedding starts as zeros, so it must be a token that no text has: the null byte.
_GEMMA4 = {**_SLIDING, "pad_token_id": _PAD, "global_head_dim": 16, "final_logit_softcapping": 30.0}
# Per-layer embeddings, and two last layers that use the keys of the two before them.
_ON_DEVICE = {
    "pad_token_id": _PAD,
    "num_hidden_layers": 6,
    "layer_types": _SLIDING["layer_types"] * 3,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 8,
}
_GRANITE = {
    **_DECODER,
    "mamba_n_heads": 4,
    "mamba_d_state": 8,
    "mamba_chunk_size": 8,
    "shared_intermediate_size": 48,
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "embedding_multiplier": 12,
    "logits_scaling": 4,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_IMAGES = {**_VISION, "image_size": 28, "patch_size": 14}

LONGROPE_FACTORS = {"short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 3.0, 4.0]}
CONFIGS = {
    "qwen3_moe": {**_HEADS, **_EXPERTS, "moe_intermediate_size": 16},
    "qwen3_5": {
        "text_config": {
            **_DECODER,
            "head_dim": 32,
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]},
        },
        "vision_config": {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32},
    },
    "gemma2": _SLIDING,
    "gemma3": {"text_config": _GEMMA3, "vision_config": _IMAGES, "mm_tokens_per_image": 4},
    "gemma3n_text": {
        **_GEMMA3,
        **_ON_DEVICE,
        "laurel_rank": 4,
        "vocab_size_per_layer_input": VOCABULARY - 20,
    },
    "gemma4": {"text_config": {**_GEMMA4, **_ON_DEVICE}, "vision_config": {**_VISION, "head_dim": 8}},
    "gemma4_unified": {"text_config": _GEMMA4},
    "mistral3": {
        "text_config": {
            **_HEADS,
            "model_type": "ministral3",
            "rope_parameters": {
                "rope_type": "yarn",
                "factor": 2.0,
                "original_max_position_embeddings": 64,
                "llama_4_scaling_beta": 0.1,
            },
        },
        "vision_config": {**_IMAGES, "model_type": "pixtral", "head_dim": 8},
        "tie_word_embeddings": False,
    },
    "phi3": {  # Phi-4-mini's positions.
        **_DECODER,
        "original_max_position_embeddings": 64,
        "rope_parameters": {"rope_type": "longrope", "partial_rotary_factor": 0.75, **LONGROPE_FACTORS},
    },
    "smollm3": _DECODER,
    "olmo2": _DECODER,
    "olmo3": _SLIDING,
    "olmoe": {**_DECODER, **_EXPERTS},
    "cohere2": _SLIDING,
    "granitemoehybrid": {**_GRANITE, "layer_types": ["mamba", "attention"]},
    "lfm2": {**_DECODER, "full_attn_idxs": [1], "block_multiple_of": 8},
    "jamba": {**_DECODER, **_EXPERTS, "attn_layer_period": 2, "attn_layer_offset": 1},
    "bloom": {**SHAPES["bloom"], **_TOKENS, "initializer_range": 0.1},
}
UNPACKED = ["qwen3_5", "granitemoehybrid", "lfm2", "jamba", "bloom"]


def published_model(family, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **copy.deepcopy(CONFIGS[family] | settings))
    auto = AutoModelForImageTextToText if "text_config" in CONFIGS[family] else AutoModelForCausalLM
    model = auto.from_config(config).eval()
    if family == "gemma3":  # Saved under Google's names, which are those that transformers 4 reads.
        model._weight_conversions = get_model_conversion_mapping(model, add_legacy=False)
    guard_per_layer_embeddings(model)
    return model
