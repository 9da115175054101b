"""What the page says about the model. It comes from the run's report, and holds none of the team's text."""

from dataclasses import dataclass
from typing import Self

from adapt.evaluation.findings import findings
from adapt.files import read_record
from adapt.recipe import load_recipe
from adapt.recipe.languages import language_names
from adapt.runs.folder import RunFolder


@dataclass(frozen=True)
class About:
    languages: str
    findings: list[str]
    """The bad news comes first."""

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        report = read_record(folder.report, "sets")
        found = [finding.text for finding in findings(report)] if report else []
        languages = language_names(load_recipe(folder.recipe).language)
        return cls(languages, found or ["Nobody knows how good it is, because it has not been measured."])
