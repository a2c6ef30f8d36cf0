"""Hugging Face models by their hub names, built without a download."""

from typing import Any

from transformers import AutoConfig, PreTrainedModel

try:
    from transformers.initialization import no_init_weights
except ImportError:  # transformers 4, on which xMem ran
    from transformers.modeling_utils import no_init_weights


def _llama_like(
    model_type: str,
    hidden: int,
    layers: int,
    heads: int,
    key_value_heads: int,
    mlp: int,
    vocabulary: int,
    *,
    tied: bool = True,
) -> dict[str, Any]:
    return {
        "model_type": model_type,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_value_heads,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "tie_word_embeddings": tied,
    }


# Only what bears on memory and differs from the model type's defaults.
CONFIGS: dict[str, dict[str, Any]] = {
    "qwen2.5-1.5b-instruct": _llama_like("qwen2", 1536, 28, 12, 2, 8960, 151936),
    "smollm2-1.7b": _llama_like("llama", 2048, 24, 32, 32, 8192, 49152),
    "smollm2-360m": _llama_like("llama", 960, 32, 15, 5, 2560, 49152),
    "smollm2-135m": _llama_like("llama", 576, 30, 9, 3, 1536, 49152),
    "tinyllama-1.1b-chat-v1.0": _llama_like("llama", 2048, 22, 32, 4, 5632, 32000, tied=False),
    "bert-base-uncased": {"model_type": "bert"},
    "distilbert-base-uncased": {"model_type": "distilbert"},
    "gpt2": {"model_type": "gpt2"},
    "distilgpt2": {"model_type": "gpt2", "n_layer": 6},
    "cerebras-gpt-111m": {
        "model_type": "gpt2",
        "n_layer": 10,
        "n_positions": 2048,
        "activation_function": "gelu",
        "attn_pdrop": 0.0,
        "embd_pdrop": 0.0,
        "resid_pdrop": 0.0,
    },
    "gpt-neo-125m": {
        "model_type": "gpt_neo",
        "hidden_size": 768,
        "num_layers": 12,
        "num_heads": 12,
        "attention_types": [[["global", "local"], 6]],
    },
    "opt-125m": {"model_type": "opt"},
    "opt-350m": {
        "model_type": "opt",
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "ffn_dim": 4096,
        "word_embed_proj_dim": 512,
        "do_layer_norm_before": False,
    },
    "t5-small": {"model_type": "t5", "decoder_start_token_id": 0},
    "t5-base": {
        "model_type": "t5",
        "decoder_start_token_id": 0,
        "d_model": 768,
        "d_ff": 3072,
        "num_layers": 12,
        "num_heads": 12,
    },
}


def build(auto_class: Any, name: str, **settings: Any) -> PreTrainedModel:
    """Return the model on the CPU with its weights left unset.

    That takes no time, and moving it to the GPU allocates just as a loaded model does.
    """
    key = name.rpartition("/")[2].lower()
    if key not in CONFIGS:
        raise SystemExit(f"No configuration for {name}: add it to {__file__}")
    with no_init_weights():
        model = auto_class.from_config(AutoConfig.for_model(**CONFIGS[key]), **settings)
    model.tie_weights()  # skipped along with the initialisation
    return model
