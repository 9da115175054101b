"""How far to trust the corpus's bigram counts over the next token itself. Held-out text decides."""

from torch import Tensor

# Counts earn some weight in a mixture even beside a far better model, which should not be taught them.
_IGNORED_WEIGHT = 0.25
_MOST_SOFTNESS = 0.9
_ITERATIONS = 50


def softness(model_chances: Tensor, count_chances: Tensor) -> float:
    """From the weight of the counts in the mixture of the two that predicts best, found by EM."""
    model, counts, weight = model_chances.double().clamp(min=1e-30), count_chances.cpu().double(), 0.5
    for _ in range(_ITERATIONS):
        weight = (weight * counts / (weight * counts + (1 - weight) * model)).mean().item()
    return _MOST_SOFTNESS * max(0, weight - _IGNORED_WEIGHT) / (1 - _IGNORED_WEIGHT)
