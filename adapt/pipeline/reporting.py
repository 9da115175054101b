"""The evaluation step: the report that sets the result beside its base."""

import json
from typing import TYPE_CHECKING

import xxhash

from adapt import corpus
from adapt.console import log
from adapt.evaluation.report import FORMAT, compare_tokenizers, verdicts
from adapt.files import Json, read_json, write_json
from adapt.pipeline.folder import RunFolder, step_record
from adapt.pipeline.preparation import Prepared

if TYPE_CHECKING:
    from accelerate import Accelerator


def report_is_current(prepared: Prepared, folder: RunFolder) -> bool:
    return folder.report.exists() and read_json(folder.report)["fingerprint"] == _report_digest(
        prepared, folder
    )


def write_report(prepared: Prepared, folder: RunFolder, accelerator: "Accelerator | None") -> Json:
    recipe, splits = prepared.recipe, corpus.Corpus(folder.corpus)
    limit = recipe.evaluation.held_out_limit
    texts = {"target": splits.held_out("target", limit), "replay": splits.held_out("replay", limit)}
    texts |= {f"eval/{name}": documents for name, documents in splits.eval_sets().items()}
    texts = {name: documents for name, documents in texts.items() if documents}
    sides = {"base": prepared.base} if prepared.base else {}
    sides["result"] = folder.model if prepared.record else folder.tokenizer

    report: Json = {
        "format": FORMAT,
        "fingerprint": _report_digest(prepared, folder),
        "name": recipe.name,
        "language": recipe.language,
        "base": recipe.base,
        "sets": compare_tokenizers(sides, texts),
        "corpus": step_record(folder.corpus)["summary"]["statistics"],
        "tokenizer": step_record(folder.tokenizer)["summary"],
    }
    if prepared.record and accelerator:
        from adapt.evaluation.models import score_model, scoring_length
        from adapt.training.fitting import Machine

        accelerator.free_memory()
        machine = Machine.of(accelerator)
        length = scoring_length(
            folder.model, recipe.training.sequence_length or 0, pretrained=bool(prepared.base)
        )
        for side, model in sides.items():
            for name, score in score_model(
                model, texts, length, machine.device, machine.precision, side
            ).items():
                report["sets"][name][side]["bits_per_byte"] = score
        report["embeddings"] = step_record(folder.initial)["summary"]
        report["training"] = step_record(folder.model)["summary"]
    found = verdicts(report["sets"])
    for warning in found:
        log.warning("%s", warning)
    report["warnings"] = [*report["corpus"]["warnings"], *report["tokenizer"]["warnings"], *found]
    write_json(folder.report, report)
    return report


def _report_digest(prepared: Prepared, folder: RunFolder) -> str:
    steps = (folder.corpus, folder.model if prepared.record else folder.tokenizer)
    inputs = [step_record(step)["fingerprint"] for step in steps]
    inputs += [prepared.recipe.name, prepared.recipe.evaluation.chosen()]
    return xxhash.xxh3_128_hexdigest(json.dumps(inputs, sort_keys=True).encode())
