"""What the base's licence asks of a model that is made from it."""

import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from adapt.console import log
from adapt.files import Json, write_text
from adapt.hub import NOTICE_FILES
from adapt.recipe import Recipe
from adapt.recipe.starter import UNDETERMINED

# These let a derivative take any licence, as long as their notices stay with it.
_PERMISSIVE = {"apache-2.0", "mit", "bsd", "bsd-2-clause", "bsd-3-clause", "cc0-1.0", "cc-by-4.0"}
_LLAMA_TITLE = re.compile(r"llama (\d(?:\.\d)?) community license agreement", re.IGNORECASE)


@dataclass(frozen=True)
class Terms:
    notice: str = ""
    """A sentence that every copy must hold in its NOTICE file."""
    attribution: str = ""
    """Words that the card must show."""
    name_prefix: str = ""


def _llama(family: str, attribution: str = "Built with Llama", name_prefix: str = "Llama") -> Terms:
    owner = "Copyright © Meta Platforms, Inc. All Rights Reserved."
    return Terms(
        f"{family} is licensed under the {family} Community License, {owner}", attribution, name_prefix
    )


_TERMS = {
    "llama2": _llama("Llama 2", attribution="", name_prefix=""),
    "llama3": _llama("Meta Llama 3", "Built with Meta Llama 3", "Llama 3"),
    **{f"llama{version}": _llama(f"Llama {version}") for version in ("3.1", "3.2", "3.3", "4")},
    "gemma": Terms(
        "Gemma is provided under and subject to the Gemma Terms of Use found at ai.google.dev/gemma/terms"
    ),
}


@dataclass(frozen=True)
class Licence:
    id: str | None = None
    """As the Hub names it, or None if it is not known."""
    details: Json = field(default_factory=dict)
    """The card's `license_name` and `license_link`, which say what `other` stands for."""
    files: tuple[Path, ...] = ()

    @classmethod
    def of(cls, model: Path) -> "Licence":
        """As the model's card declares it or, failing that, as its licence file is titled."""
        files = tuple(
            path for pattern in NOTICE_FILES for path in sorted(model.glob(pattern)) if path.is_file()
        )
        card = _card_metadata(model / "README.md")
        details: Json = {key: card[key] for key in ("license_name", "license_link") if key in card}
        declared = card.get("license")
        if isinstance(declared, list):  # Under several at once: the strictest binds.
            declared = min(declared, key=_PERMISSIVE.__contains__, default=None)
        title = _LLAMA_TITLE.search(" ".join(path.read_text("utf-8", "replace") for path in files))
        return cls(declared or (title and f"llama{title[1]}"), details, files)

    @property
    def name(self) -> str | None:
        return self.details.get("license_name", self.id)

    @property
    def terms(self) -> Terms:
        # Llama 4's repositories declare `other`, and give the id as its name.
        return _TERMS.get(self.name or "", Terms())

    @property
    def binds_derivatives(self) -> bool:
        return self.id is not None and self.id not in _PERMISSIVE

    def for_derivative(self, wanted: str | None) -> "Licence":
        return self if wanted is None or self.binds_derivatives else Licence(wanted, files=self.files)

    def conflicts(self, name: str, wanted: str | None) -> list[str]:
        """What speaks against publishing a derivative by this name, under the `wanted` licence."""
        found = []
        if self.binds_derivatives and wanted not in (None, self.id, self.name):
            found.append(
                f"The base's licence, {self.name}, also binds what is made from it, so the card names that "
                f"and not {wanted}. Remove `hub.license`."
            )
        prefix = self.terms.name_prefix
        if not _letters(name).startswith(_letters(prefix)):
            found.append(
                f'The {self.name} licence requires a published name to begin with "{prefix}", and {name} '
                f"does not. Name it {prefix.replace(' ', '-')}-{name} in `hub.repo`."
            )
        if self.id is None and wanted is None:
            found.append(
                "The base declares no licence in its README.md. Check that you may publish what is made from "
                "it, and name the licence in `hub.license`."
            )
        elif self.binds_derivatives and not any(path.match("LICEN[CS]E*") for path in self.files):
            found.append(
                f"The base comes without a copy of its licence, {self.name}. Read what that asks for: "
                "you may have to put one beside the card."
            )
        return found

    def write_notices(self, folder: Path) -> None:
        for path in self.files:
            if not (folder / path.name).exists():  # The user may have added to it.
                shutil.copyfile(path, folder / path.name)
        notice = folder / "NOTICE"
        text = notice.read_text("utf-8", "replace") if notice.exists() else ""
        if self.terms.notice not in text:
            write_text(notice, f"{self.terms.notice}\n{text}")


def inherited_licence(recipe: Recipe, base: Path | None) -> Licence:
    return Licence.of(base) if base and holds_its_base(recipe) else Licence()


def holds_its_base(recipe: Recipe) -> bool:
    """A new tokenizer alone does not, even if a base is named to compare it with."""
    return recipe.base is not None and (recipe.trains or recipe.tokenizer.needs_base)


def flag_conflicts(recipe: Recipe, base: Path | None) -> None:
    """Warn of what the base's licence holds against publishing, and of a language left unnamed."""
    if recipe.hub.repo and UNDETERMINED in recipe.language:
        log.warning(
            "`language` is %s, so the card of %s names no language. Set your ISO 639-3 code, such as kan.",
            UNDETERMINED,
            recipe.hub.repo,
        )
    if base and holds_its_base(recipe) and recipe.hub.repo:
        for conflict in Licence.of(base).conflicts(recipe.hub.repo.rpartition("/")[2], recipe.hub.license):
            log.warning("%s", conflict)


def _card_metadata(card: Path) -> Json:
    from huggingface_hub import metadata_load

    try:
        return (card.is_file() and metadata_load(card)) or {}
    except (ValueError, yaml.YAMLError):  # Then it declares nothing, which is flagged.
        return {}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
