"""The result's `README.md`, and the base's notices beside it."""

import re
import shutil
from pathlib import Path

from adapt.evaluation.report import headline_table
from adapt.files import Json, write_text
from adapt.hub import NOTICE_FILES
from adapt.recipe import Recipe


def write_card(folder: Path, recipe: Recipe, report: Json, base: Path | None) -> None:
    from huggingface_hub import ModelCardData

    is_model = "training" in report
    # A base in a folder goes unnamed, since its path is nobody else's business.
    base_id = recipe.base if recipe.base and not Path(recipe.base).is_dir() else None
    metadata = ModelCardData(
        language=list(recipe.language),
        base_model=base_id,
        library_name="transformers",
        pipeline_tag="text-generation" if is_model else None,
        tags=["adapt"],
    )
    header, rows = headline_table(report)
    table = [
        map(_as_text, header),
        [":--", *["--:"] * (len(header) - 1)],
        *(map(_as_text, row) for row in rows),
    ]
    made = (
        f"A {'language model' if is_model else 'tokenizer'} for {', '.join(recipe.language)}, made with adapt"
    )
    made += f" from {_as_text(base_id)}, whose licence applies to it." if base_id else "."
    if is_model:
        made += f" It was trained on {report['training']['tokens']:,} tokens."
    name = recipe.hub.repo or "path/to/this/folder"
    classes = ["AutoModelForCausalLM", "AutoTokenizer"] if is_model else ["AutoTokenizer"]
    usage = [
        f"from transformers import {', '.join(classes)}",
        "",
        f"tokenizer = AutoTokenizer.from_pretrained({name!r})",
    ]
    if is_model:
        usage.append(f"model = AutoModelForCausalLM.from_pretrained({name!r})")
    sections = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {_as_text(recipe.name)}",
        made,
        "\n".join(["```python", *usage, "```"]),
        "Measured on text that was not trained on. Lower is better.",
        "\n".join(f"| {' | '.join(cells)} |" for cells in table),
    ]
    write_text(folder / "README.md", "\n\n".join(sections) + "\n")
    for pattern in NOTICE_FILES:
        for notice in filter(Path.is_file, base.glob(pattern) if base else ()):
            shutil.copyfile(notice, folder / notice.name)


def _as_text(text: str) -> str:
    """Keep Markdown and HTML from reading anything into it."""
    return re.sub(r"[\\`*_\[\]<>|&#~$]", r"\\\g<0>", " ".join(text.split()))
