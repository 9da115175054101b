"""`report.html`: one page that needs no network and no script."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from adapt import tokenizer
from adapt.evaluation.report import tables, text_change
from adapt.files import Json
from adapt.release import charts
from adapt.release.account import Account
from adapt.release.rendering import render
from adapt.tokenizer.comparing import readable_pieces
from adapt.tokenizer.growth import growth_curve

_SENTENCE_CHARACTERS = 64
# The style of the figure, the words for a rise and a fall, and which of them is the better.
_FACTORS = {
    "tokens_per_word": (".2f", "more", "fewer", "fewer"),
    "characters_per_second": (",.0f", "faster", "slower", "faster"),
}


@dataclass(frozen=True)
class Headline:
    title: str
    before: str | None
    after: str
    remark: str
    verdict: str = ""
    """`better` and `worse` give the remark its colour."""


def render_page(
    account: Account, tokenizers: Mapping[str, Path], held_out: Sequence[str], metrics: Sequence[Json]
) -> str:
    """`tokenizers` has the folders of `result` and, if there is one, of `base`."""
    report, sentence = account.report, _sentence(held_out)
    curve = growth_curve(tokenizers["result"], report["tokenizer"], held_out)
    return render(
        "report.html",
        account=account,
        headlines=list(_headlines(account)),
        warnings=report["warnings"],
        sentences={
            side: readable_pieces(tokenizer.load(path), sentence) for side, path in tokenizers.items()
        },
        growth=charts.growth_chart(curve) if len(curve) > 1 else None,
        loss=charts.loss_chart(metrics) if metrics else None,
        held_out=charts.held_out_chart(metrics, report["sets"]) if metrics else None,
        tables=tables(report),
    )


def _sentence(texts: Sequence[str]) -> str:
    """The start of a held-out text that is long enough, cut between words if it has spaces."""
    text = " ".join(max(texts, key=lambda text: min(len(text), _SENTENCE_CHARACTERS)).split())
    start = text[:_SENTENCE_CHARACTERS]
    whole_words = start.rpartition(" ")[0]
    return whole_words if start != text and len(whole_words) > len(start) / 2 else start


def _headlines(account: Account) -> Iterator[Headline]:
    sets = account.report["sets"]
    language = account.languages if len(account.recipe.language) == 1 else "target text"
    yield _factor(f"Tokens per word of {language}", sets["target"], "tokens_per_word")
    if not account.is_model:
        result = sets["target"]["result"]
        sizes = {side: f"{figures['vocab_size']:,}" for side, figures in sets["target"].items()}
        yield Headline("Vocabulary", sizes.get("base"), sizes["result"], "entries")
        exact = f"{result['round_trips']['exact']:,} of {result['texts']:,}"
        yield Headline("Exact round trips", None, exact, "held-out texts come back unchanged")
        return
    yield _prediction(f"Bits per byte of {language}", sets["target"])
    if "replay" in sets:
        yield _prediction("Bits per byte of replay text", sets["replay"])
    generation = account.report.get("generation")
    if generation and generation["result"]["characters_per_second"]:
        yield _factor("Characters written per second", generation, "characters_per_second")


def _factor(title: str, sides: Json, measure: str) -> Headline:
    style, rise, fall, better = _FACTORS[measure]
    before, after = sides.get("base", {}).get(measure), sides["result"][measure]
    if not before:
        return Headline(title, None, format(after, style), f"{better} is better")
    factor, word = (after / before, rise) if after > before else (before / after, fall)
    headline = partial(Headline, title, format(before, style), format(after, style))
    if round(factor, 1) == 1:
        return headline("about the same")
    return headline(f"{factor:.1f}× {word}", "better" if word == better else "worse")


def _prediction(title: str, sides: Json) -> Headline:
    figures = {side: f"{each['bits_per_byte']:.3f}" for side, each in sides.items()}
    change, verdict = text_change(sides, "result")
    wording = verdict.replace("too few", "too little text")
    remark = f"{change.partition(' ')[0]}, {wording}" if change else "lower is better"
    return Headline(title, figures.get("base"), figures["result"], remark, verdict)
