"""The steps in order. Each reads the folders of earlier ones, and is skipped when it is up to date."""

STEPS = ("corpus", "tokenizer", "embeddings", "training", "evaluation", "release")


def reaches(until: str, step: str) -> bool:
    return STEPS.index(until) >= STEPS.index(step)
