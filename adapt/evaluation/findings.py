"""The sentences with which the terminal summary, the page and the card all begin. Bad news comes first.

They are made from the report's measurements alone, so a report of any release gets them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from adapt.evaluation.summary import (
    BETTER,
    HEADLINE_EXAMPLES,
    TOLERATED_FORGETTING,
    WORSE,
    cannot_answer,
    chance_level,
    format_score,
    ignores_passage,
    is_unfair_gain,
    main_tasks,
    set_title,
    text_examples,
    understanding_title,
    verdict_of,
)
from adapt.files import Json
from adapt.recipe.languages import language_names


class Finding(NamedTuple):
    text: str
    is_bad: bool


@dataclass(frozen=True)
class _Measured:
    """One thing that was measured, before it is known whether enough examples stand behind it."""

    topic: str
    examples: int
    unit: str
    claim: str
    figures: str
    is_bad: bool

    @property
    def count(self) -> str:
        return f"{self.examples:,} {self.unit}{'' if self.examples == 1 else 's'}"


def findings(report: Json) -> list[Finding]:
    """Return the main findings on a model. A tokenizer alone has none."""
    if "bits_per_byte" not in report["sets"]["target"]["result"]:
        return []
    texts = list(_texts(report))
    measured = [
        *(each for each in texts if each.is_bad),
        *_translations(report),
        *(_task(report, name, sides) for name, sides in main_tasks(report).items()),
        *_assistant(report),
        *(each for each in texts if not each.is_bad),
    ]
    found, too_few = [], []
    for each in measured:
        if each.examples >= HEADLINE_EXAMPLES:
            found.append(Finding(f"{each.claim}. On {each.count}, {each.figures}", each.is_bad))
        elif each.is_bad:
            text = f"{each.claim}. That rests on only {each.count}, too few to be sure."
            found.append(Finding(text, is_bad=True))
        else:
            too_few.append(f"{each.topic} ({each.count})")
    found += (Finding(text, is_bad=True) for text in _unchecked(report))
    if too_few:
        text = f"Not judged, with fewer than {HEADLINE_EXAMPLES} examples: {'; '.join(too_few)}."
        found.append(Finding(text, is_bad=False))
    return sorted(found, key=lambda finding: not finding.is_bad)


def _unchecked(report: Json) -> Iterator[str]:
    tasks = [sides["result"] for sides in main_tasks(report).values()]
    is_checked = any(task.get("chat") and task["examples"] >= HEADLINE_EXAMPLES for task in tasks)
    if "assistant" in report and not is_checked:
        yield (
            "Its replies were not checked for being right, so nothing here shows that it can answer in "
            f"{language_names(report['language'])}."
        )
    if not tasks and "understanding" not in report:
        yield "Whether it understands or can translate the language was not measured."


def _texts(report: Json) -> Iterator[_Measured]:
    """The target text always gets a finding, and any other text if it got worse."""
    for name, sides in report["sets"].items():
        result, title = sides["result"], set_title(name)
        if name == "target":
            title = f"held-out {language_names(report['language'])}"
        text = f"the set {title}" if name.startswith("eval/") else f"{title} text"
        claim, is_bad = f"It has no base to compare with on {text}", False
        figures = f"it needs {result['bits_per_byte']:.3f} bits per byte."
        if change := result.get("bits_per_byte_change"):
            share = change["difference"] / sides["base"]["bits_per_byte"]
            is_bad = change["verdict"] == WORSE and (name != "replay" or share > TOLERATED_FORGETTING)
            comparison = {WORSE: "worse", BETTER: "more accurately"}.get(change["verdict"])
            claim = f"It predicts {text} {comparison or 'not clearly better'} than its base"
            figures = f"it needs {abs(share):.1%} {'more' if share > 0 else 'fewer'} bits per byte."
        if is_bad or name == "target":
            yield _Measured(f"predicting {text}", text_examples(result), "text", claim, figures, is_bad)


def _translations(report: Json) -> Iterator[_Measured]:
    """Choosing a translation is told only after writing one, since it is so much easier."""
    understanding = report.get("understanding", {})
    for direction in ("pivot", "target") if understanding else ():
        choice = understanding[f"choose_{direction}"]["result"]
        note = ""
        if choice["examples"] >= HEADLINE_EXAMPLES:
            note = (
                f" Picking the translation among four is far easier: it gets {choice['score']:.0%} of "
                f"{choice['examples']:,} right."
            )
        name = f"write_{direction}"
        yield _scored(understanding_title(report, name), understanding[name], "held-out sentence", note)


def _task(report: Json, name: str, sides: Json) -> _Measured:
    def related(suffix: str) -> float | None:
        return report["tasks"].get(f"{name}/{suffix}", {}).get("result", {}).get("score")

    note = ""
    if (raw := related("raw")) is not None:
        note += f" That score is corrected for its liking for some answers. Uncorrected, it is {raw:.0%}."
    if (exact := related("exact")) is not None:
        note += (
            f" {exact:.0%} of its {'replies' if sides['result']['chat'] else 'answers'} are exactly right."
        )
    if (unread := related("no_passage")) is not None:
        note += f" With no passage, its F1 is {unread:.0%}."
    unit = "question" if sides["result"]["metric"] == "f1" else "example"
    return _scored(f"the task {name}", sides, unit, note)


def _scored(topic: str, sides: Json, unit: str, note: str) -> _Measured:
    result, verdict = sides["result"], verdict_of(sides["result"])
    faults = ["worse than its base"] if verdict == WORSE else []
    # On a few examples an interval is wide whatever the model can do, so that alone is no bad news.
    is_enough = result["examples"] >= HEADLINE_EXAMPLES
    if result["score"] <= chance_level(result):
        faults.append("at or below chance")
    elif is_enough and not result["above_chance"]:
        faults.append("not clearly above chance")
    if is_enough and ignores_passage(result):
        faults.append("not clearly better with the passage than with none")

    standing = " and ".join(faults) or "above chance"
    if verdict and not faults:
        is_gain = verdict == BETTER and not is_unfair_gain(sides)
        standing += " and above its base" if is_gain else ", but not clearly above its base"
    metric = result["metric"]
    score = format_score(metric, result["score"])
    gets = {"accuracy": f"{score} right", "chrf": f"a chrF of {score} out of 100", "f1": f"an F1 of {score}"}
    base = f"its base gets {format_score(metric, sides['base']['score'])} and " if "base" in sides else ""
    figures = f"it gets {gets[metric]}, where {base}chance is {format_score(metric, chance_level(result))}."
    if result["truncated"]:
        note += f" {result['truncated']:,} of its prompts were cut to fit its context."
    claim = f"At {topic}, it is {standing}"
    return _Measured(topic, result["examples"], unit, claim, figures + note, is_bad=bool(faults))


def _assistant(report: Json) -> Iterator[_Measured]:
    scores = report.get("assistant", {}).get("scores", {})
    if "usable" in scores:
        language = language_names(report["language"])
        shares = {name: f"{sides['result']['score']:.0%}" for name, sides in scores.items()}
        is_bad = cannot_answer(report)
        claim = (
            f"As an assistant, it cannot yet answer in {language}"
            if is_bad
            else f"What it writes when asked mostly looks like {language}, which nonsense can do too"
        )
        figures = (
            f"{shares['in_language']} of what it writes looks like {language}, {shares['stops']} stops, "
        )
        figures += f"and {shares['loops']} loops."
        examples = scores["usable"]["result"]["examples"]
        yield _Measured("the form of its replies", examples, "prompt", claim, figures, is_bad)
    sides = scores.get("instructions")
    if sides and verdict_of(sides["result"]) == WORSE:
        claim = "It follows fewer English instructions than its source"
        figures = f"it follows {sides['result']['score']:.0%}, and its source {sides['source']['score']:.0%}."
        examples = sides["result"]["examples"]
        yield _Measured("following instructions", examples, "instruction", claim, figures, is_bad=True)
