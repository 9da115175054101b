"""The tasks' metrics, as `evaluate` modules. They live here because loading one by name needs a network."""

from collections.abc import Sequence
from typing import Any

import evaluate
import numpy as np
from datasets import Features, Value
from sacrebleu import CHRF

from adapt.evaluation.tasks import Exam
from adapt.evaluation.uncertainty import Counts, Tally, quotient
from adapt.files import Json

_CHRF = CHRF()


class Accuracy(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return _describe("The share of right answers.", "int32")

    def _compute(self, predictions: list[int], references: list[int]) -> Json:
        right = np.equal(predictions, references)
        return {"tally": Tally(np.column_stack([right, np.ones(len(right))]), quotient, is_share=True)}


class ChrF(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return _describe("sacreBLEU's corpus chrF: character 6-grams, beta 2.", "string")

    def _compute(self, predictions: list[str], references: list[str]) -> Json:
        # The two private calls are those that sacreBLEU's own significance tests make.
        counts = _CHRF._extract_corpus_statistics(predictions, [references])
        return {"tally": Tally(np.array(counts, float), _chrf)}


def _chrf(sums: Counts) -> float:
    return _CHRF._compute_score_from_stats(sums.tolist()).score


def _describe(description: str, dtype: str) -> evaluate.MetricInfo:
    features = Features(predictions=Value(dtype), references=Value(dtype))
    return evaluate.MetricInfo(description=description, citation="", features=features)


def mark(exam: Exam, answers: Sequence[Any]) -> Tally:
    metric = (ChrF if exam.is_translation else Accuracy)(keep_in_memory=True)
    return metric.compute(predictions=answers, references=exam.solutions)["tally"]


def baselines(exam: Exam) -> Json:
    """What can be scored without understanding."""
    solutions = exam.solutions
    if exam.is_translation:
        # Any text in the right language shares some characters with the reference.
        unrelated = solutions[1:] + solutions[:1] if len(solutions) > 1 else [""]
        return {"metric": "chrf", "chance": mark(exam, unrelated).score, "majority": None}
    return {
        "metric": "accuracy",
        "chance": float(np.mean([1 / len(example.choices) for example in exam.examples])),
        "majority": float(np.bincount(solutions).max() / len(solutions)),
    }
