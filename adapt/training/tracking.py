"""Where metrics go: `metrics.jsonl`, which is the record, and W&B, which mirrors it.

W&B is another party's service. It gets no folder of this machine, and no user's text unless `tracking.text`
asks for that.
"""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import Json, write_text
from adapt.runs.folder import RunFolder
from adapt.runs.ranks import is_leader
from adapt.runs.resume import Run, TrainingRecord

if TYPE_CHECKING:
    import wandb

# By default W&B collects the command line, the working folder, the console's output, the code and its remote.
_NOTHING_COLLECTED: Json = {
    "console": "off",
    "x_disable_meta": True,
    "x_save_requirements": False,
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
}
# The keys of a recipe whose values are the user's own words, in any section.
_TEXT_KEYS = {
    *("prompts", "prompt", "choices", "to_target", "to_pivot"),
    *("stop_words", "foreign_words", "unify", "gate"),
}
# The folders of an absolute path within a sentence. It does not match in a URL or in `owner/name`.
_FOLDERS = re.compile(r"(?<![\w/:.<])~?/(?:[^\s/]+/)+")


def cut_metrics(path: Path, steps: int) -> None:
    """Drop what was logged after the checkpoint that training resumes from."""
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    whole_lines = [line for line in text.splitlines(keepends=True) if line.endswith("}\n")]
    write_text(path, "".join(line for line in whole_lines[:steps] if json.loads(line)["step"] <= steps))


def append_metrics(path: Path, metrics: Json, *, durably: bool) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(metrics) + "\n")
        if durably:
            file.flush()
            os.fsync(file.fileno())


class Tracker:
    """The W&B run that training and evaluation share. Until it is opened it does nothing.

    A failure of W&B never stops a run.
    """

    def __init__(self) -> None:
        self._wandb: wandb.Run | None = None
        self._is_opened = self._sends_text = False
        self._folders: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._send(lambda run: run.finish(exit_code=int(error_type is not None)))

    def open(self, run: Run) -> None:
        """Start W&B on the first rank, if the recipe asks for it. Only a step that has work calls this."""
        project = run.recipe.tracking.wandb
        if self._is_opened or not (project and is_leader()):
            return
        _turn_off_crash_reports()
        recipe = run.recipe.model_dump(mode="json")
        self._is_opened, self._sends_text = True, run.recipe.tracking.text
        # A folder whose name has a space can be recognised in a message only because it is known.
        paths = run.folder.root.absolute(), *_paths(recipe)
        folders = {f"{folder}/" for path in paths for folder in (path, *path.parents) if folder.name}
        self._folders = sorted(folders, key=len, reverse=True)
        config = _config(recipe, omitted=set() if self._sends_text else _TEXT_KEYS)
        self._wandb = _start_wandb(
            project, run.record.run_id if run.record else new_run_id(), config, run.folder
        )

    @property
    def sends_text(self) -> bool:
        return self._wandb is not None and self._sends_text

    def log_step(self, metrics: Json) -> None:
        # `step` is a metric like the others, since W&B drops a log whose own step goes backwards.
        named = {k if k == "step" or "/" in k else f"train/{k}": v for k, v in metrics.items()}
        self._send(lambda run: run.log(named))

    def log_table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """Send a table of names and figures. Use `log_text` for a table that may quote the user's text."""
        data = [[self._without_folders(cell) for cell in row] for row in rows]
        self._send(lambda run: run.log({name: _table(columns, data)}))

    def log_text(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        if self.sends_text:
            self.log_table(name, columns, rows)

    def log_results(self, metrics: dict[str, float]) -> None:
        self._send(lambda run: run.log(metrics))
        self._send(lambda run: run.summary.update(metrics))

    def _without_folders(self, cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        for folder in self._folders:
            cell = re.sub(rf"(?<![\w/]){re.escape(folder)}", "", cell)
        return _FOLDERS.sub("", cell)

    def _send(self, message: Callable[["wandb.Run"], object]) -> None:
        try:
            if self._wandb:
                message(self._wandb)
        except Exception as error:  # Its service is another process, whose death shows in many ways.
            log.warning("W&B has failed, so the remaining metrics go only to metrics.jsonl: %s", error)
            self._wandb = None


def check_login() -> None:
    """Refuse a run that could not be tracked, before any work. On a terminal, W&B asks for a key."""
    _turn_off_crash_reports()
    import wandb

    try:
        if wandb.setup().settings.mode not in ("offline", "dryrun", "disabled"):
            wandb.login(verify=True)
    except wandb.Error as error:
        raise AdaptError(
            f"W&B cannot start: {error}\nRun `wandb login`, set WANDB_MODE=offline, or remove "
            "`tracking.wandb`."
        ) from error


def _table(columns: Sequence[str], rows: list[list[object]]) -> "wandb.Table":
    import wandb

    return wandb.Table(columns=list(columns), data=rows)


def new_run_id() -> str:
    return uuid.uuid4().hex[:12]


def _turn_off_crash_reports() -> None:
    """Turn off W&B's crash reports, which hold local paths. W&B reads the variable when it starts."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def _config(value: Any, omitted: set[str]) -> Any:
    """Return the recipe without the `omitted` keys, and with each path shortened to its last name."""
    if isinstance(value, dict):
        return {key: _config(item, omitted) for key, item in value.items() if key not in omitted}
    if isinstance(value, list):
        return [_config(item, omitted) for item in value]
    return Path(value).name if _is_path(value) else value


def _paths(value: Any) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths(item)
    elif _is_path(value):
        yield Path(value)


def _is_path(value: object) -> bool:
    return isinstance(value, str) and (Path(value).is_absolute() or value.startswith("~/"))


def _start_wandb(project: str, run_id: str, config: Json, folder: RunFolder) -> "wandb.Run | None":
    """Continue the W&B run, or else begin another, or else log offline."""
    import wandb

    entity, _, project = project.rpartition("/")
    options: Json = {"entity": entity or None, "name": config["name"], "resume": "allow"}
    options["settings"] = _NOTHING_COLLECTED
    options["dir"] = os.environ.get("WANDB_DIR", folder.root)
    attempts: tuple[tuple[Json, str], ...] = (
        ({"id": run_id}, "Trying a new run"),
        # A deleted run's id cannot be used again, and W&B may report that as a mere timeout.
        ({"id": new_run_id()}, "Logging offline, for `wandb sync`"),
        ({"id": run_id, "mode": "offline"}, "Only metrics.jsonl is written"),
    )
    for attempt, next_resort in attempts:
        try:
            started = wandb.init(project=project, config=config, **options | attempt)
            started.define_metric("*", step_metric="step")
        except Exception as error:
            log.warning("W&B cannot open run %s (%s). %s.", attempt["id"], error, next_resort)
            continue
        if attempt["id"] != run_id and (record := TrainingRecord.read(folder)):
            replace(record, run_id=attempt["id"]).write(folder)
        return started
    return None
