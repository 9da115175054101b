"""Running the embeddings step on a toy base, and looking at what it wrote."""

import torch

from adapt import registry, tokenizer
from adapt.corpus import Corpus
from adapt.model.loading import load_model
from adapt.model.packed import PackedModel
from adapt.model.scoring import bits_per_byte, scoring_batches
from adapt.runs.steps import step_record
from tests.projects import Project
from tests.tiny_models import VOCABULARY, save_base, tiny_model

# Wide enough that the embeddings of different tokens are nearly orthogonal.
WIDE = {"hidden_size": 192, "intermediate_size": 384, "initializer_range": 0.04}


def project_on(folder, family="llama", **settings):
    return Project.create(folder, save_base(folder / "base", tiny_model(family, **settings)))


def initialize(project, init, *overrides):
    """Returns the initialiser that was kept."""
    assert project.run(f"embeddings.init={init}", *overrides, "--until", "embeddings") == 0
    return step_record(project.output / "initial")["summary"]["init"]


def watch_initializers(monkeypatch, **stand_ins):
    """Returns a list that gains the name of each initialiser that runs. `stand_ins` replace some by name."""
    load, tried = registry.load, []
    names = {initializer.function: name for name, initializer in registry.INITIALIZERS.items()}

    def watched(entry):
        if entry not in names:
            return load(entry)

        def run(inputs):
            tried.append(names[entry])
            return stand_ins.get(names[entry], load(entry))(inputs)

        return run

    monkeypatch.setattr(registry, "load", watched)
    return tried


def scores(project, split=Corpus.held_out):
    """Bits per byte of target text and of replay text."""
    folder = project.output / "initial"
    vocabulary, model = tokenizer.load(folder), PackedModel(load_model(folder))
    texts = {role: list(split(Corpus(project.output / "corpus"), role)) for role in ("target", "replay")}
    batches = {role: scoring_batches(vocabulary, texts[role], 64, 1024) for role in texts}
    return [bits_per_byte(sum(model(b).total.item() for b in batches[role]), texts[role]) for role in texts]


def changed_base_weights(before, after):
    """The names of the weights that differ in more than the new tokens' part."""
    assert {name: w.shape for name, w in after.items()} == {name: w.shape for name, w in before.items()}
    ends = {name: VOCABULARY if "embed_tokens" in name or "lm_head" in name else None for name in before}
    return sorted(
        name for name, end in ends.items() if not torch.equal(after[name][:end], before[name][:end])
    )
