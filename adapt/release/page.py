"""`report.html`: one page that needs no network and no script."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from adapt import tokenizer
from adapt.evaluation.report import tables, text_change
from adapt.files import Json
from adapt.release import charts
from adapt.release.account import Account
from adapt.release.growth import growth_curve
from adapt.tokenizer.comparing import readable_pieces

_SENTENCE_CHARACTERS = 64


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
    templates = Environment(
        loader=PackageLoader("adapt.release"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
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
    title = f"Tokens per {account.languages} word" if len(account.recipe.language) == 1 else "Tokens per word"
    yield _ratio_headline(title, sets["target"], "tokens_per_word", ".2f", ("as many", "fewer"))
    if not account.is_model:
        result = sets["target"]["result"]
        sizes = {side: f"{figures['vocab_size']:,}" for side, figures in sets["target"].items()}
        yield Headline("Vocabulary", sizes.get("base"), sizes["result"], "entries")
        exact = f"{result['round_trips']['exact']:,} of {result['texts']:,}"
        yield Headline("Exact round trips", None, exact, "held-out texts come back unchanged")
        return
    for role in filter(sets.__contains__, ("target", "replay")):
        yield _prediction_headline(f"Bits per byte, {role} text", sets[role])
    if generation := account.report.get("generation"):
        words = ("faster", "slower")
        yield _ratio_headline(
            "Characters written per second", generation, "characters_per_second", ",.0f", words
        )


def _ratio_headline(title: str, sides: Json, measure: str, style: str, words: tuple[str, str]) -> Headline:
    """`words` name a rise and a fall."""
    before, after = sides.get("base", {}).get(measure), sides["result"][measure]
    if not (before and after):
        return Headline(title, None, format(after or 0, style), "with no base to compare")
    factor, word = (after / before, words[0]) if after > before else (before / after, words[1])
    if round(factor, 1) == 1:
        return Headline(title, format(before, style), format(after, style), "about the same")
    verdict = "better" if word in ("fewer", "faster") else "worse"
    return Headline(title, format(before, style), format(after, style), f"{factor:.1f}× {word}", verdict)


def _prediction_headline(title: str, sides: Json) -> Headline:
    after = f"{sides['result']['bits_per_byte']:.3f}"
    if "base" not in sides:
        return Headline(title, None, after, "lower is better")
    change, verdict = text_change(sides, "result")
    remark = f"{change.partition(' ')[0]}, {verdict}" if verdict else "lower is better"
    return Headline(title, f"{sides['base']['bits_per_byte']:.3f}", after, remark, verdict)
