"""What makes a model an assistant: a chat template, stop tokens, and a chat vector.

The chat vector is the weights of the base's instruction-tuned sibling minus the base's own. Added to the
adapted model, it brings instruction following with no conversations in the new language (Huang et al.,
arXiv 2310.04799).
"""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

from adapt import tokenizer
from adapt.console import log
from adapt.data.chat_template import ChatTemplate, Rejected, stop_ids, write_template
from adapt.data.start_token import add_start_token
from adapt.embeddings.subword_mean import embedded_pieces, resize_embeddings, token_parameters
from adapt.errors import AdaptError
from adapt.files import Json, read_json, write_json
from adapt.model.loading import follow_umask, listed_ids, load_model

_CHAT_VECTOR = "difference.safetensors"
_STOPS = "stop_ids.json"
# For a base with no template of its own. It needs no token that the model has not been trained on.
_PLAIN_TEMPLATE = """\
{{- bos_token or eos_token }}
{%- for message in messages %}
{{- message.role | capitalize }}: {{ message.content | trim }}
{{- eos_token if message.role == 'assistant' }}{{ '\\n' }}
{%- endfor %}
{{- 'Assistant:' if add_generation_prompt }}"""


def write_assistant(extended: Path, base: Path | None, instruct: Path | None, folder: Path) -> Json:
    """Write the `extended` tokenizer with a chat template and, given a sibling, its chat vector."""
    tokenizer.copy_files(extended, folder)
    own = ChatTemplate.load(instruct or extended)
    write_template(folder, own.source if own else _PLAIN_TEMPLATE)
    add_start_token(folder)
    stops = [tokenizer.load(extended).end_id]
    if base and instruct:
        stops = stop_ids(instruct) + stops
        _check_own_tokens(base, instruct, stops, own.source if own else "")
        _take_special_tokens(base, instruct, folder)
        _write_chat_vector(base, instruct, extended, folder)
    _turn_end(folder)  # A template that cannot be used is rejected here, before training.
    write_json(folder / _STOPS, stops)
    return {"template": "plain" if not own else "instruct" if instruct else "base"}


def read_chat_vector(folder: Path) -> dict[str, torch.Tensor]:
    """Return what to add to each parameter, by its name. Without a sibling, the result is empty."""
    return load_file(folder / _CHAT_VECTOR) if (folder / _CHAT_VECTOR).exists() else {}


def set_stop_tokens(model: PreTrainedModel, folder: Path) -> None:
    """Give the model the assistant's stop tokens and padding."""
    config = model.generation_config
    stops = [*_turn_end(folder), *read_json(folder / _STOPS), *listed_ids(config.eos_token_id)]
    stops = list(dict.fromkeys(stops))
    config.eos_token_id = model.config.eos_token_id = stops if len(stops) != 1 else stops[0]
    config.pad_token_id = tokenizer.load(folder).roles.get("pad", config.pad_token_id)


def _turn_end(folder: Path) -> list[int]:
    template = ChatTemplate.load(folder)
    assert template
    try:
        return listed_ids(template.turn_end)
    except Rejected as error:
        raise AdaptError(
            f"Even for a single question and its answer, {error}. Fix the template, or "
            "choose a different model."
        ) from error


def _take_special_tokens(base: Path, instruct: Path, folder: Path) -> None:
    """Use the sibling's EOS and padding tokens, if the base has their ids. The start token is unchanged."""
    known, roles = tokenizer.load(base).backend.id_to_token, tokenizer.load(instruct).roles
    tokens = {f"{role}_token": known(roles[role]) for role in ("eos", "pad") if role in roles}
    config = read_json(folder / tokenizer.CONFIG)
    write_json(folder / tokenizer.CONFIG, config | {key: token for key, token in tokens.items() if token})


@torch.no_grad()
def _write_chat_vector(base: Path, instruct: Path, extended: Path, folder: Path) -> None:
    change = load_model(instruct)
    original = dict(load_model(base).named_parameters())
    shapes = {name: parameter.shape for name, parameter in original.items()}
    if {name: parameter.shape for name, parameter in change.named_parameters()} != shapes:
        raise AdaptError(
            "The weights of `model.instruct` and `model.base` have different shapes. Set `model.instruct` to "
            "the instruction-tuned version of that same base."
        )
    by_token = set(token_parameters(change))
    for name, parameter in change.named_parameters():
        difference = parameter.float() - original[name]
        parameter.data = difference if parameter in by_token else difference.bfloat16()
    # A new token's embedding moves as those of its pieces did.
    pieces = embedded_pieces(change, tokenizer.base_pieces(base, extended))
    resize_embeddings(change, pieces, tokenizer.load(base).size, seed=0)
    save_file({name: p.bfloat16() for name, p in change.named_parameters()}, folder / _CHAT_VECTOR)
    follow_umask(folder)


def _check_own_tokens(base: Path, instruct: Path, stops: list[int], template: str) -> None:
    """Check the tokens that only the sibling has. The adapted model gives their ids to the new language."""
    known = tokenizer.load(base).backend.id_to_token
    added = tokenizer.load(instruct).added
    own = {index: token.content for index, token in added.items() if known(index) != token.content}
    if missing := [own[index] for index in stops if index in own and known(index) is None]:
        raise AdaptError(
            f"`model.instruct` stops at {missing[0]}, a token that `model.base` lacks. "
            "Set `model.base` to the instruction-tuned model instead, and remove `model.instruct`."
        )
    if unknown := [text for text in own.values() if text in template]:
        log.warning(
            "The chat template uses tokens that the base lacks, so they will be split into pieces: %s.",
            " ".join(unknown),
        )
