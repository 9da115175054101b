"""One run of the quality benchmarks: SmolLM2-135M with 4,000 new tokens, trained and then scored.

Results are kept in the work folder, so a benchmark that is stopped goes on where it was, and several
processes can share out the trials. Costs are CPU seconds, which a busy machine distorts least.
"""

import json
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import adapt
from adapt import registry, tokenizer
from adapt.data.token_store import open_store
from adapt.embeddings import graft
from adapt.evaluation.inference import LoadedModel, Setting
from adapt.evaluation.likelihood import bits_and_bytes
from adapt.hub import PinnedHub
from adapt.model import scoring
from adapt.model.ngrams import Ngrams
from adapt.runs.folder import RunFolder
from adapt.runs.steps import step_record
from benchmarks.processes import alone

BASE = "HuggingFaceTB/SmolLM2-135M"
PLAIN = ("training.soft_targets=false",)
METHODS = {
    # A sequence of 64 of the base's tokens would hold three Kannada words.
    "no extension": (*PLAIN, "tokenizer={method: keep}", "training.sequence_length=256"),
    "transformers": (*PLAIN, "embeddings.init=transformers"),
    "subword_mean": (*PLAIN, "embeddings.init=subword_mean"),
    "defaults": (),
}


@dataclass(frozen=True)
class Trial:
    language: str
    method: str
    tokens: int
    lr: float | None = None
    """The backbone's. New embeddings get ten times as much, as they do by default."""
    every: int = 8
    """Every so many lines of FLORES are scored. With 0, none is."""
    rounds: int | None = None
    """Stop the graft after so many of its rounds, to see a point on its way."""
    planned: int | None = None
    """With no `tokens`: the budget that the embeddings are initialised for."""

    @property
    def name(self):
        return re.sub("(-None)+$", "", "-".join(map(str, vars(self).values()))).replace(" ", "_")

    @property
    def overrides(self):
        if not self.lr:
            return (*METHODS[self.method], f"training.tokens={self.tokens or self.planned or 1}")
        embedding_lr = "" if self.method == "no extension" else f", embedding_lr: {10 * self.lr:g}"
        stage = f"{{train: all, tokens: {self.tokens}, lr: {self.lr:g}{embedding_lr}}}"
        return (*METHODS[self.method], f"training.stages=[{stage}]")


def bits_per_byte(model, texts):
    """With each text read alone after the start token."""
    pairs = bits_and_bytes(LoadedModel.load(model, Setting.choose()), texts, 2048, "Scoring")
    bits, size = map(sum, zip(*pairs, strict=True))
    return bits / size


def ngram_bits_per_byte(folder, order, texts):
    """By the n-gram counts of a run's target text. A token that it lacks gets a probability of 1e-7."""
    vocabulary = tokenizer.load(folder.tokenizer)
    streams = [stream.tokens for stream in open_store(folder.tokens) if stream.role == "target"]
    ngrams = Ngrams.count(streams, vocabulary.size, vocabulary.start_id, vocabulary.end_id, order)
    probs = ngrams.probabilities(scoring.scoring_batches(vocabulary, texts, 2048, 2048))
    return scoring.bits_per_byte(-probs.clamp(min=1e-7).log().sum().item(), texts)


def _stop_graft_after(rounds):
    """For the rest of this process. The choice of method is still made and paid for, but not the fallback."""
    auto_initializers = registry.auto_initializers
    graft.progress = lambda numbers, **_: numbers[:rounds]
    registry.auto_initializers = lambda budget: auto_initializers(budget)[:1]


@dataclass(frozen=True)
class Bench:
    corpora: Path
    work: Path

    def __post_init__(self):
        self.work.mkdir(parents=True, exist_ok=True)

    def metrics(self, trial):
        return self._kept(trial.name, self._measure, trial)

    def base(self, language, every):
        return self._kept(
            f"base-{language}-{every}",
            self.score,
            PinnedHub().fetch_model(BASE, weights=True),
            language,
            every,
        )

    def score(self, folder, language, every):
        return bits_per_byte(folder, self._flores(language, every))

    def ngrams(self, language, order, every):
        folder = RunFolder(self.work / f"{language}-ngrams")
        overrides = (f"output={folder.root}", "embeddings.init=subword_mean")
        adapt.run(self.recipe(language), *overrides, until="embeddings")
        return ngram_bits_per_byte(folder, order, self._flores(language, every))

    def _flores(self, language, every):
        return (self.corpora / f"eval/flores200_dev.{language}.txt").read_text("utf-8").splitlines()[::every]

    def _kept(self, name, measure, *arguments):
        path = self.work / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(alone(measure, *arguments)))
        return json.loads(path.read_text())

    def _measure(self, trial):
        folder = RunFolder(self.work / trial.name)
        shutil.rmtree(folder.root, ignore_errors=True)  # Work left by a stopped trial would not be charged.
        shutil.copytree(self._prepared(trial.language), folder.root)

        def seconds_until(step):
            started = time.process_time()
            adapt.run(self.recipe(trial.language), *trial.overrides, f"output={folder.root}", until=step)
            return time.process_time() - started

        if trial.rounds:
            _stop_graft_after(trial.rounds)
        seconds_until("tokenizer")
        metrics = {"init_seconds": seconds_until("embeddings")}
        metrics["init"] = step_record(folder.initial)["summary"]["init"]
        if trial.tokens:
            metrics["training_seconds"] = seconds_until("training")
            steps = map(json.loads, folder.metrics.read_text().splitlines())
            metrics["held_out"] = [step for step in steps if "held_out/target_bits_per_byte" in step]
            shutil.rmtree(folder.checkpoints)
        if trial.every:
            model = folder.model if trial.tokens else folder.initial
            metrics |= {name: self.score(model, name, trial.every) for name in (trial.language, "eng")}
        if not (trial.method == "defaults" and trial.tokens):
            shutil.rmtree(folder.root)
        return metrics

    def _prepared(self, language):
        folder = self.work / language
        if not RunFolder(folder).tokenizer.exists():
            adapt.run(self.recipe(language), f"output={folder}", until="tokenizer")
        return folder

    def recipe(self, language):
        path, corpora = self.work / f"{language}.yaml", self.corpora.resolve()
        recipe = {
            "name": language,
            "language": language,
            "model": {"base": BASE},
            "data": {"target": f"{corpora}/{language}_*.txt.gz", "replay": f"{corpora}/eng_*.txt.gz"},
            "tokenizer": {"new_tokens": 4000},
        }
        if not path.exists():
            path.write_text(json.dumps(recipe))
        return path
