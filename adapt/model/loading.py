"""Loading and saving model folders, which plain transformers 4 and 5 both read."""

import copy
import shutil
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.utils import logging

from adapt import tokenizer
from adapt.errors import AdaptError
from adapt.files import Json, read_json, write_json
from adapt.hub import PROCESSOR_FILES
from adapt.model.layers import decoder_layers, guard_per_layer_embeddings

# transformers' switch also turns off the Hub's bars, which downloads and uploads need.
_hub_shows_bars = not are_progress_bars_disabled()
logging.disable_progress_bar()
if _hub_shows_bars:
    enable_progress_bars()


# Multimodal models of which only the language model is loaded. transformers does not treat Mistral's wrapper
# as a causal LM, and Gemma 3n's wrapper would treat new tokens as audio.
UNWRAPPED = ("mistral3", "gemma3n")
_UNWRAPPED_NAMES = {r"^language_model\.": "", r"^model\.language_model\.": "model."}


def load_model(folder: Path, dtype: torch.dtype | str = "auto") -> PreTrainedModel:
    """Load a model. Weights in their stored type are memory-mapped, and take no memory until they change."""
    config = load_config(folder)
    if config.model_type in UNWRAPPED:
        model = _load_language_model(folder, config, dtype)
    else:
        model = _load(folder, dtype=dtype)
    if model.config.model_type != config.model_type:  # transformers itself unwraps some, such as Qwen 3.5.
        model._weight_conversions = None  # Or it would be saved under the wrapper's names.
    guard_per_layer_embeddings(model)
    return model


def _load(folder: Path, **options: Any) -> PreTrainedModel:
    try:
        model, loading = AutoModelForCausalLM.from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False, **options
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise _unloadable(folder, error) from error
    if missing := sorted(loading["missing_keys"]):
        raise AdaptError(
            f"{folder} lacks weights such as {missing[0]}. Use a complete causal language model."
        )
    return model


def _load_language_model(
    folder: Path, wrapper: PreTrainedConfig, dtype: torch.dtype | str
) -> PreTrainedModel:
    if getattr(wrapper, "quantization_config", None):
        raise AdaptError(f"{folder} holds a quantised {wrapper.model_type} model. Use its bf16 release.")
    config = wrapper.get_text_config()
    config.tie_word_embeddings |= wrapper.tie_word_embeddings
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # It would list every weight of the encoders as unexpected.
    try:
        model = _load(folder, config=config, dtype=dtype, key_mapping=_UNWRAPPED_NAMES)
    finally:
        logging.set_verbosity(verbosity)
    # A stored LM head has overruled the configs, and resizing would tie it again.
    model.config.tie_word_embeddings = is_tied(model)
    return model


def is_tied(model: PreTrainedModel) -> bool:
    return model.get_output_embeddings().weight is model.get_input_embeddings().weight


def load_without_weights(folder: Path) -> PreTrainedModel:
    """Build the model with its parameters on the meta device, from a folder that `save_model` wrote."""
    with init_empty_weights(include_buffers=False):
        model = AutoModelForCausalLM.from_config(load_config(folder))
    model.tie_weights()
    return model


def copy_model(model: PreTrainedModel) -> PreTrainedModel:
    """Return a copy that shares the layers' weights. They may be cast, moved or replaced, but not edited.

    The embeddings and the LM head are real copies.
    """
    shared = {parameter for layer in decoder_layers(model) for parameter in layer.parameters()}
    return copy.deepcopy(model, {id(p): torch.nn.Parameter(p.data, p.requires_grad) for p in shared})


def load_config(folder: Path) -> PreTrainedConfig:
    try:
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise _unloadable(folder, error) from error


def _unloadable(folder: Path, error: Exception) -> AdaptError:
    reason = str(error).strip().partition("\n")[0]
    return AdaptError(
        f"Cannot load {folder} as a causal language model: {reason}\n"
        "Use a complete model that the installed transformers loads without remote code."
    )


def context_length(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def listed_ids(declared: int | list[int] | None) -> list[int]:
    """Return a config's stop tokens as a list. A config may name none, one, or several."""
    if declared is None:
        return []
    return declared if isinstance(declared, list) else [declared]


def save_model(model: PreTrainedModel, tokenizer_folder: Path, folder: Path) -> None:
    model.save_pretrained(folder)
    config = read_json(folder / "config.json")
    _add_rope_keys(config.get("text_config") or config)
    _restore_old_names(config)
    write_json(folder / "config.json", config)
    follow_umask(folder)
    if model.name_or_path and model.config.get_text_config() is not model.config:
        for pattern in PROCESSOR_FILES:
            for path in Path(model.name_or_path).glob(pattern):
                shutil.copyfile(path, folder / path.name)
    # The files are copied, because transformers would save a rebuilt tokenizer, not the one that was checked.
    tokenizer.copy_files(tokenizer_folder, folder)


def follow_umask(folder: Path) -> None:
    """Give the weights the permissions of the config. safetensors lets only the owner read them."""
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(next(folder.glob("*config.json")), weights)


def _restore_old_names(config: Json) -> None:
    """Use the config keys that both versions read. transformers 5 writes keys that 4 does not know."""
    if config["model_type"] == "qwen3_moe" and "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")
    if config["model_type"] == "granitemoehybrid":
        kinds = {"linear_attention": "mamba", "full_attention": "attention"}
        config["layer_types"] = [kinds.get(kind, kind) for kind in config["layer_types"]]


def _add_rope_keys(config: Json) -> None:
    """Add the RoPE keys that transformers 4 reads. Without them, it silently uses its defaults."""
    rope = config.get("rope_parameters") or {}
    # transformers 5 would take these keys in place of a newer family's settings for each kind of layer.
    if config["model_type"] in ("gemma3_text", "gemma3n_text", "olmo3"):
        config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    if "rope_theta" not in rope:
        return
    config |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if rope.get("rope_type", "default") != "default":
        scaling = {key: value for key, value in rope.items() if key != "rope_theta"}
        if config["model_type"] == "phi3":  # It takes `type`, and nothing that the config says elsewhere.
            scaling["type"] = scaling.pop("rope_type")
            scaling = {key: value for key, value in scaling.items() if key not in config}
        config["rope_scaling"] = scaling
