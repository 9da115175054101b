"""The release step: the card, and the upload."""

from adapt.console import log
from adapt.files import read_json
from adapt.pipeline.folder import STEP_RECORD, RunFolder
from adapt.pipeline.preparation import Prepared
from adapt.release.card import write_card
from adapt.release.upload import upload


def release(prepared: Prepared, folder: RunFolder) -> None:
    result, hub = folder.model if prepared.record else folder.tokenizer, prepared.recipe.hub
    write_card(result, prepared.recipe, read_json(folder.report), prepared.base)
    log.info("The result is in %s", result)
    if hub.repo:
        log.info("Published at %s", upload(result, hub, leave_out=[STEP_RECORD]))
