"""Finding a model's parts, and running it on a few of its layers to learn how it behaves."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor, nn
from transformers import GradientCheckpointingLayer, PreTrainedModel


def text_backbone(model: PreTrainedModel) -> PreTrainedModel:
    """Return the decoder without its LM head, or a multimodal model's image and audio encoders."""
    return getattr(model.base_model, "language_model", model.base_model)


def decoder_layers(model: PreTrainedModel) -> list[nn.Module]:
    modules = list(text_backbone(model).modules())
    if declared := model._no_split_modules:  # BioGPT, for one, declares none.
        return [module for module in modules if type(module).__name__ in declared]
    return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]


def per_layer_embeddings(backbone: nn.Module) -> nn.Embedding | None:
    """Return the second embedding table of Gemma 3n and the small Gemma 4, which has a vector per layer."""
    return getattr(backbone, "embed_tokens_per_layer", None)


def per_layer_inputs(backbone: PreTrainedModel, input_ids: Tensor) -> Tensor:
    """Look the ids up in that table. The models' own methods for this differ in their arguments."""
    table = backbone.embed_tokens_per_layer
    return table(*_within_table(table, (input_ids,))).unflatten(-1, (backbone.config.num_hidden_layers, -1))


def guard_per_layer_embeddings(model: PreTrainedModel) -> None:
    """Let the model's own `forward` take every token. In transformers 5.17, Gemma 3n's fails on its last."""
    if table := per_layer_embeddings(text_backbone(model)):
        table.register_forward_pre_hook(_within_table)


def _within_table(table: nn.Embedding, inputs: tuple[Tensor]) -> tuple[Tensor]:
    """Map ids beyond the table to its first row. Gemma 3n's table is shorter than its vocabulary."""
    (ids,) = inputs
    return (ids.where(ids < len(table.weight), 0),)


def group_by_kind(layers: Sequence[nn.Module]) -> list[list[nn.Module]]:
    """Group the layers that have the same shapes and switches, such as sliding-window attention."""
    kinds: dict[Hashable, list[nn.Module]] = {}
    for layer in layers:
        shapes = [(name, parameter.shape) for name, parameter in layer.named_parameters()]
        settings = (item for module in layer.modules() for item in vars(module).items())
        switches = [(name, value) for name, value in settings if isinstance(value, bool | str)]
        kinds.setdefault((*shapes, *switches), []).append(layer)
    return list(kinds.values())


def skip_other_layers(layers: Sequence[nn.Module], kept: Sequence[nn.Module]) -> None:
    """Have each layer that is not kept repeat the output before it. The first must be kept.

    Removing them would renumber the others, and a model looks up a layer's mask or shared keys by number.
    """
    latest: dict[str, Any] = {}
    for layer in layers:
        if layer in kept:
            layer.register_forward_hook(lambda _, __, output: latest.update(output=output))
        else:
            layer.forward = lambda *_, **__: latest["output"]
