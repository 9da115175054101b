"""What a change to the recipe affects: which steps it redoes, and whether begun training can go on.

A fingerprint maps recipe keys to values or to digests of content. Keys at their defaults are left out, so a
key that a later release adds changes none. Stored runs are matched against these, so they are frozen.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from adapt import corpus
from adapt.errors import AdaptError
from adapt.hub import PinnedHub
from adapt.recipe import Data, Recipe, Stage, Training
from adapt.relocation import identify_or_recall
from adapt.run_folder import (
    Fingerprint,
    Run,
    RunFolder,
    TrainingRecord,
    is_written,
    require_whole,
    step_record,
)
from adapt.training.checkpoints import steps_done, verify_checkpoints
from adapt.training.plan import Plan

_EVAL, _INSTRUCT, _CHAT, _WRITTEN_REPLAY = "data.eval", "model.instruct", "data.chat", "written_replay/"
_SYNTHETIC_CHAT, _PRUNE, _METHOD = "data.synthetic_chat", "tokenizer.prune", "tokenizer.method"
# The keys of `training` that all stages share, and that are fixed once one has begun.
_SHARED_KEYS = ("sequence_length", "batch_tokens", "max_grad_norm", "soft_targets", "distill_replay", "hours")
CLEANING_RULES = "2:"
"""The digest of the splits names the rules that they were cleaned by. The first release's names none."""


class Fingerprints:
    """By the name of a step's folder. Each also holds the keys of the steps before it."""

    def __init__(self, recipe: Recipe, hub: PinnedHub, *, trains: bool) -> None:
        """Unless the run `trains`, they end at the tokenizer, which needs no weights."""
        folder, data = RunFolder(recipe.folder), hub.pin_data(recipe.data)
        text = identify_or_recall(data, partial(_identify_text, languages=recipe.language), folder.corpus)
        self._own: dict[str, Fingerprint] = {
            "corpus": {"language": recipe.language, "seed": recipe.seed, **text},
            "tokenizer": recipe.tokenizer.fingerprint("tokenizer", exclude={"prune"}),
        }
        if recipe.base:
            self._own["tokenizer"]["model.base"] = hub.identify_model(recipe.base, weights=False)
        if not trains:
            return
        assert recipe.model
        initial = recipe.embeddings.fingerprint("embeddings")
        initial |= recipe.model.fingerprint("model", include={"scratch"})
        if recipe.base:
            initial["model.base (its weights)"] = hub.identify_model(recipe.base, weights=True)
        assistant = {}
        if recipe.instruct:
            assistant[_INSTRUCT] = [hub.identify_model(recipe.instruct, weights=w) for w in (False, True)]
        chat = Data.model_construct(chat=hub.pin_chat(data).chat)  # Without the corpus's sources.
        conversations = identify_or_recall(chat, _identify_chat, folder.conversations)
        conversations |= data.fingerprint("data", include={"synthetic_chat"})
        if data.synthetic_chat and not data.replay_share:  # Any other share gives the same chat replay.
            conversations |= data.fingerprint("data", include={"replay_share"})
        # The `training` section itself is not here: `Progress` compares it stage by stage.
        mix = {f"data.{name}.weight": weight for name, weight in data.weights.items() if weight != 1}
        mix |= data.fingerprint("data", include={"replay_share"})
        mix |= recipe.tokenizer.fingerprint("tokenizer", include={"prune"})  # It changes only `model/`.
        self._own |= {
            "initial": initial,
            "assistant": assistant,
            "conversations": conversations,
            "training": mix,
        }

    def note_token_choice(self, recipe: Recipe, hub: PinnedHub, progress: "Progress | None") -> None:
        """Where the base is measured to choose the new tokens, the tokenizer depends on its weights too."""
        if not (recipe.base and recipe.tokenizer.is_open):
            return
        chooses = progress.record.inputs.get(_METHOD) == "auto" if progress else self._may_choose(recipe)
        if chooses:
            weights = hub.identify_model(recipe.base, weights=True)
            self._own["tokenizer"] |= {_METHOD: "auto", "model.base (its weights)": weights}

    def _may_choose(self, recipe: Recipe) -> bool:
        if not recipe.trains:
            return False
        if is_written(folder := RunFolder(recipe.folder).tokenizer):
            record, ignored = step_record(folder), {_EVAL: None}
            summary = record["summary"]
            if "choice" not in summary and record["fingerprint"] | ignored == self["tokenizer"] | ignored:
                return False  # A release without `method: auto` wrote this tokenizer, and it stays.
            if summary.get("choice") and summary["new_tokens"]:
                return True  # The run's own recipe.yaml may list a default `new_rows` stage.
        # A recipe that says how the new tokens start, or trains only them, asks for new tokens.
        stages = (*(recipe.training.stages or ()), *recipe.training.stage_overrides.values())
        return recipe.embeddings.init == "auto" and all(stage.train != "new_rows" for stage in stages)

    @property
    def chooses_tokens(self) -> bool:
        return self._own["tokenizer"].get(_METHOD) == "auto"

    def note_splits(self, digest: str) -> None:
        """Let later steps depend on evaluation sets only through the text that those take out of the splits.

        A set can then be added to a finished run, unless the run was trained on it.
        """
        self._own["tokenizer"][_EVAL] = digest

    def note_written_replay(self, exists: bool) -> None:
        """That text cannot be written again to the letter, so training that used it cannot go on without."""
        self._own["training"].pop(_WRITTEN_REPLAY, None)
        if exists:
            self._own["training"][_WRITTEN_REPLAY] = True

    def __contains__(self, step: str) -> bool:
        return step in self._own

    def __getitem__(self, step: str) -> Fingerprint:
        names = list(self._own)
        keys = {
            key: value for name in names[: names.index(step) + 1] for key, value in self._own[name].items()
        }
        return json.loads(json.dumps(keys))  # As it will read back from the disk.


def _identify_text(data: Data, languages: Sequence[str]) -> Fingerprint:
    return corpus.identify(data, languages) | corpus.identify_pairs(data, languages)


def _identify_chat(data: Data) -> Fingerprint:
    return {_CHAT: corpus.identify_chat(data)} if data.chat else {}


def verify_training(run: Run) -> None:
    """Refuse a finished model that is damaged, or else the checkpoints that training would go on from."""
    assert run.record
    if run.needs_training:
        verify_checkpoints(run.folder.checkpoints, steps_done(run.folder.checkpoints))
    else:
        require_whole(run.folder.model)


@dataclass(frozen=True)
class Progress:
    """Training that has been done, and that a changed recipe could invalidate."""

    folder: RunFolder
    record: TrainingRecord
    begun: tuple[Stage, ...]
    """As they were resolved."""
    done: int = 0
    """In steps."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Progress | None":
        if not (record := TrainingRecord.read(folder)):
            return None
        done = steps_done(folder.checkpoints)
        if not done and folder.model.exists():  # The checkpoints were deleted to make room.
            done = step_record(folder.model)["summary"]["steps"]
        begun = tuple(stage.settings for stage in Plan.of(record.resolved).stages if stage.steps.start < done)
        return cls(folder, record, begun, done) if begun else None

    @property
    def began_in_first_release(self) -> bool:
        return not self.record.inputs[_EVAL].startswith(CLEANING_RULES)

    def with_first_formats(self, recipe: Recipe) -> Recipe:
        """The sources that training has begun on must not gain the files that only later releases read."""
        keys = {"target", "replay"} | {"chat"} & {stage.data for stage in self.begun}
        sources = {
            key: tuple(each.with_first_formats() for each in getattr(recipe.data, key)) for key in keys
        }
        return recipe.model_copy(update={"data": recipe.data.model_copy(update=sources)})

    def as_begun(self, new: Training) -> Training:
        """Overrides of the first default stage once stood for a list of one. A run begun so goes on so."""
        listed = [stage.chosen() for stage in self.record.asked.stages or ()]
        overrides = {number: override.chosen() for number, override in new.stage_overrides.items()}
        if new.stages is None and listed and overrides == dict(enumerate(listed)):
            return new.model_copy(
                update={"stages": self.record.asked.stages, "tokens": None, "stage_overrides": {}}
            )
        return new

    def refuse_changed_recipe(self, fingerprints: Fingerprints, settings: Training) -> None:
        self._refuse(self.changed_keys(fingerprints, settings))
        require_whole(self.folder.written_replay)  # No step would write it again.

    def changed_keys(self, fingerprints: Fingerprints, settings: Training) -> list[str]:
        """Those with which this training cannot go on."""
        if "training" in fingerprints:
            old, new = self.record.inputs, fingerprints["training"]
        else:  # This run stops at the tokenizer, and has not looked at any weights.
            old, new = step_record(self.folder.tokenizer)["fingerprint"], fingerprints["tokenizer"]
        has_chatted = any(stage.data == "chat" for stage in self.begun)
        free = {_EVAL} if has_chatted else {_EVAL, _INSTRUCT, _CHAT, _SYNTHETIC_CHAT}
        free.add(_PRUNE)
        changed = [key for key in old | new if old.get(key) != new.get(key) and key not in free]
        return [*changed, *self._changed_settings(settings)]

    def refuse_pruning_without_checkpoints(self, recipe: Recipe) -> None:
        if self.folder.has_checkpoints:
            return
        asked = recipe.tokenizer.fingerprint("tokenizer", include={"prune"}).get(_PRUNE)
        if asked != step_record(self.folder.model)["fingerprint"].get(_PRUNE):
            raise AdaptError(
                f"Another `{_PRUNE}` writes the model again from its checkpoints, and those in "
                f"{self.folder.root} are gone. Put the key back, or restore checkpoints/ from a copy."
            )

    def refuse_changed_splits(self, digest: str) -> None:
        if self.record.inputs[_EVAL] != digest:
            raise AdaptError(
                f"The training in {self.folder.root} was done on other text than corpus/ now holds. Either "
                f"a change to {_EVAL} overlaps the training text: put that back. Or another release has "
                "prepared the text anew: restore corpus/ from a copy, or pass --restart, which moves the old "
                "training aside and deletes nothing."
            )

    def continued_by(self, asked: Training, listed: Training) -> Training:
        """The settings to go on with. `listed` is what is now `asked`, with today's default stages."""
        assert listed.stages and self.record.resolved.stages
        stages = list(self.begun)
        if asked.stages is not None:
            stages += listed.stages[len(stages) :]
        else:
            # Default stages stay as first planned, up to one that is overridden anew: the next follows it.
            same = True
            for number, planned in enumerate(self.record.resolved.stages[len(stages) :], len(stages)):
                if planned.data != "chat":
                    same &= asked.stage_overrides.get(number) == self.record.asked.stage_overrides.get(number)
                    stages.append(planned if same else listed.stages[number])
            # The one on conversations follows the recipe, which may have gained or lost them.
            if not any(stage.data == "chat" for stage in stages):
                stages += [stage for stage in listed.stages if stage.data == "chat"]
        shared = {key: getattr(self.record.resolved, key) for key in _SHARED_KEYS}
        if shared["distill_replay"] and asked.distill_replay is False and len(stages) > len(self.begun):
            shared["distill_replay"] = False
        return listed.model_copy(update={**shared, "stages": tuple(stages)})

    def _changed_settings(self, new: Training) -> Iterator[str]:
        """The keys that say neither what was asked before nor what that resolved to."""
        asked, resolved = self.record.asked, self.record.resolved
        allowed = {key: [getattr(asked, key), getattr(resolved, key)] for key in _SHARED_KEYS}
        if not self._is_distilling():
            allowed["distill_replay"].append(False)
        # `hours` resolves to none, which keeps the plan only beside the stages as they were cut.
        assert resolved.stages
        if (new.stages or ())[: len(resolved.stages)] != resolved.stages:
            allowed["hours"] = [asked.hours]
        yield from (f"training.{key}" for key, values in allowed.items() if getattr(new, key) not in values)
        if new.stages is None and asked.stages is None:
            if new.tokens != asked.tokens:
                yield "training.tokens"
        elif new.stages is None or len(new.stages) < min(len(asked.stages or self.begun), len(self.begun)):
            yield "training.stages"
        listed, listed_before = new.stages or (), asked.stages or ()
        for number, begun in enumerate(self.begun):
            if number < len(listed):
                # A default stage that was overridden is listed in the same words, once another follows it.
                before = listed_before[number] if number < len(listed_before) else None
                before = before or asked.stage_overrides.get(number, begun)
                keys = _changed_stage_keys(listed[number], before, begun)
            else:
                keys = _changed_override_keys(new, asked, number, begun)
            yield from (f"training.stages.{number}.{key}" for key in keys)

    def _is_distilling(self) -> bool:
        """Whether a stage with a teacher has begun and not ended."""
        plan = Plan.of(resolved := self.record.resolved)
        last = plan.stages[len(self.begun) - 1]
        return bool(resolved.distill_replay) and plan.may_distill(last) and self.done < last.steps.stop

    def _refuse(self, keys: list[str]) -> None:
        if keys:
            raise AdaptError(
                f"The training in {self.folder.root} was done with another {', '.join(keys)}.\n"
                f"Put that back to resume ({self.folder.recipe.name} there has the old settings), choose "
                "another `output`, or pass --restart, which moves the old training aside and deletes nothing."
            )


def _changed_stage_keys(stage: Stage, asked: Stage, resolved: Stage) -> Iterator[str]:
    for key in Stage.model_fields:
        # `tokens` and `epochs` are two spellings of one budget.
        fields = {"tokens", "epochs"} if key in ("tokens", "epochs") else {key}
        now, *before = (each.model_dump(include=fields) for each in (stage, asked, resolved))
        if now not in before and getattr(stage, key) != getattr(asked, key):
            yield key


def _changed_override_keys(new: Training, asked: Training, number: int, resolved: Stage) -> Iterator[str]:
    now, before = (
        settings.stage_overrides[number].chosen() if number in settings.stage_overrides else {}
        for settings in (new, asked)
    )
    for key in now | before:
        if key not in now or now[key] not in (before.get(key), getattr(resolved, key)):
            yield key
