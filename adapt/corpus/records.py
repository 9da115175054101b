"""Sources whose rows are whole records: the examples of a task, translations, and conversations.

They are not cleaned. Conversations come as lists of messages (with `role` and `content`, or ShareGPT's `from`
and `value`), or as an instruction and its response, as in Alpaca.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import Any, TypeVar

from adapt.corpus.readers.common import BadRow, Notice, Rows, flattened, is_named
from adapt.corpus.readers.json_files import parse_line
from adapt.corpus.readers.languages import names_language
from adapt.corpus.sources import SourceReader, identify_source
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe import ChatSource, Data, Source

Item = TypeVar("Item")
Record = dict[str, object]
Conversation = list[dict[str, str]]
Check = Callable[[Conversation], object]

# The column names that instruction datasets use.
_MESSAGES = ("messages", "conversations")
_PROMPTS = ("instruction", "prompt", "inputs", "question", "input")
_CONTEXTS = ("input", "context", "passage")
_CHOICES = ("choices", "options")
_SYSTEM_PROMPTS = ("system", "system_prompt")
_RESPONSES = ("response", "output", "completion", "targets", "answer")
# These describe a row or a message, and are not part of the conversation.
_LABELS = {"id", "source", "dataset", "category", "language", "lang", "split", "license", "url", "name"}
_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
# Besides the names of languages, these mark a table's first row as its header.
_USUAL_NAMES = {"id", "text", "sentence", "word", "source", "target", "src", "tgt", "translation", "meaning"}
_MAX_TITLE_ROWS = 10
# JSON can contain half of a surrogate pair, which no tokenizer can encode.
_SURROGATE = re.compile("[\ud800-\udfff]")
_HOW_TO_ADD_A_COLUMN = (
    "If it belongs to the conversation, put it in a turn, or name it in the source's `prompt`, `context` or "
    "`response`"
)
_NOT_A_RECORD = "not a record with named fields"


class _NotAConversation(Exception):
    """The record is a bad row. The message gives the reason."""


def read_records(source: Source, columns: Sequence[str] = ()) -> Iterator[tuple[str, Record]]:
    """Yield each row with its place, and with fields renamed to match the spelling in `columns`.

    A bad row is an error, since a score over the other rows would not be the task's score.
    """
    if source.column:
        raise AdaptError(f"`column` does not apply to {source.path or source.dataset} here. Remove the key.")
    reader = SourceReader(source)
    records = _within_limit(_records(reader, columns), source.limit, lambda row: row[1].values())
    yield from reader.checked(records)
    reader.warn()


def read_rows(reader: SourceReader, columns: Sequence[str] = ()) -> Iterator[tuple[str, Record]]:
    """Yield each row with its place, for a caller that finds its own columns. Bad rows are skipped.

    Nested fields get names such as `translation.kn`, and columns without a header 1, 2 and so on. A first row
    with one of `columns` is the header.
    """
    rows = _within_limit(_rows(reader, columns), reader.source.limit, lambda row: row[1].values())
    return reader.checked(rows)


def read_conversations(source: ChatSource, check: Check = lambda _: None) -> Iterator[Conversation]:
    """Yield lists of `{"role", "content"}`, each with at least one assistant turn.

    Bad rows are skipped, and so are those for which `check` raises an `AdaptError`.
    """
    reader = SourceReader(source)
    conversations = _within_limit(
        _conversations(reader, source, check), source.limit, lambda turns: (turn["content"] for turn in turns)
    )
    yield from reader.checked(conversations)
    reader.warn()


def identify_chat(data: Data) -> list[Json]:
    """Identify `data.chat` separately from the corpus, which does not depend on it."""
    return [identify_source(source, read_conversations) for source in data.chat]


def _within_limit(
    items: Iterator[Item], limit: int | None, values_of: Callable[[Item], Iterable[object]]
) -> Iterator[Item]:
    """Yield whole items, up to the one whose values reach the limit in bytes."""
    total = 0
    for item in items:
        yield item
        if limit:
            total += sum(len(str(value).encode(errors="replace")) for value in values_of(item))
            if total >= limit:
                return


def _rows(reader: SourceReader, columns: Sequence[str]) -> Iterator[tuple[str, Record]]:
    # A dictionary's first entry looks like any header, so only the names in it can tell.
    for name, _, rows in reader.parts((), header=False):
        table = rows if reader.source.header is False else _without_title(rows, reader.languages)
        for unit, number, row in _under_header(table, reader.source.header, reader.languages, columns):
            place = f"{name}, {unit} {number}"
            if isinstance(row, dict):
                reader.good_rows += 1
                yield place, flattened(row)
            else:
                reader.skip(place, BadRow(_NOT_A_RECORD) if isinstance(row, str) else row)


def _without_title(rows: Rows, languages: Sequence[str]) -> Rows:
    """Skip what stands above a row that names both languages, and otherwise only usual columns."""
    head = list(islice(rows, _MAX_TITLE_ROWS))
    for index, (_, _, row) in enumerate(head):
        if isinstance(row, dict) and next(iter(row), None) == "1":
            cells = {str(cell).strip().casefold() for cell in row.values()} - {"", *_USUAL_NAMES}
            named = [[code for code in languages if names_language(cell, [code])] for cell in cells]
            if all(named) and len(set(map(tuple, named))) > 1 and not any(" " in cell for cell in cells):
                return chain(head[index:], rows)
    return chain(head, rows)


def _under_header(
    rows: Rows, has_header: bool | None, languages: Sequence[str], columns: Sequence[str]
) -> Rows:
    """Name numbered cells by the first row that has several, if that is a header."""
    names = None
    for unit, number, row in rows:
        if isinstance(row, list):
            row = {str(position): cell for position, cell in enumerate(row, 1)}
        if isinstance(row, dict) and next(iter(row), None) == "1":
            cells = [str(cell).strip() for cell in row.values()]
            if names is None and sum(map(bool, cells)) > 1:
                is_header = _is_header(cells, languages, columns) if has_header is None else has_header
                names = {key: cell for key, cell in zip(row, cells, strict=True) if cell and is_header}
                if is_header:
                    continue
            elif names is None:
                # In a wider table, this is a title or a row that has no translation yet.
                row = None if len(cells) > 1 else BadRow("the row has only one cell")
            if names and isinstance(row, dict):
                if cells[: len(names)] == list(names.values()):
                    continue  # Files that were joined repeat their header.
                yield from ((unit, number, record) for record in _named(row, names))
                continue
        yield unit, number, row


def _named(row: Record, names: dict[str, str]) -> Iterator[Record]:
    """Name a row's cells. A repeated name begins a further record, as in two word lists side by side."""
    by_name = defaultdict(list)
    for key, cell in row.items():
        by_name[names.get(key, key)].append(cell)
    first = {name: cells[0] for name, cells in by_name.items()}
    yield first
    for index in range(1, max(map(len, by_name.values()))):
        further = {name: cells[index] for name, cells in by_name.items() if index < len(cells)}
        if any(further.values()):
            yield first | further


def _is_header(cells: list[str], languages: Sequence[str], columns: Sequence[str]) -> bool:
    if any(is_named(cell, column) for cell in cells for column in columns):
        return True
    if any(len(cell) > 30 or len(cell.split()) > 3 or cell.endswith((".", "?", "!")) for cell in cells):
        return False
    return any(cell.casefold() in _USUAL_NAMES or names_language(cell, languages) for cell in cells)


def _records(reader: SourceReader, columns: Sequence[str]) -> Iterator[tuple[str, Record]]:
    for name, location, rows in reader.parts(columns):
        for unit, number, row in rows:
            place = f"{unit} {number}"
            if isinstance(row, Notice):
                reader.skip(f"{name}, {place}", row)
                continue
            if not isinstance(row, dict):
                reason = row.reason if isinstance(row, BadRow) else _NOT_A_RECORD
                raise AdaptError(f"{location}, {place}: {reason}. Fix or remove the row.")
            record = _match_columns(row, columns)
            if missing := [column for column in columns if column not in record]:
                raise AdaptError(f"{location}, {place}: no column {missing[0]!r}. Use one of {list(row)}.")
            reader.good_rows += 1
            yield f"{name}, {place}", record


def _match_columns(record: Record, columns: Sequence[str]) -> Record:
    """Rename the fields that differ from one of `columns` only in letter case or padding."""
    absent = [column for column in columns if column not in record]
    renamed = {}
    for name, value in record.items():
        spelling = next((column for column in absent if is_named(name, column)), name)
        renamed[spelling] = value
    if nested := [column for column in absent if "." in column]:
        renamed |= {name: value for name, value in flattened(record).items() if name in nested}
    return renamed


def _conversations(reader: SourceReader, source: ChatSource, check: Check) -> Iterator[Conversation]:
    named = filter(None, (source.prompt, source.response, source.context))
    usual = [*named, *_MESSAGES, *_PROMPTS, *_CONTEXTS, *_CHOICES, *_RESPONSES]
    columns = list(
        dict.fromkeys([*_SYSTEM_PROMPTS, *([source.column] if source.column else usual), "history"])
    )
    for name, _, rows in reader.parts(columns):
        for unit, number, row in rows:
            place = f"{name}, {unit} {number}"
            if not isinstance(row, dict):
                reader.skip(place, BadRow(_NOT_A_RECORD) if isinstance(row, str | list) else row)
                continue
            try:
                record = _match_columns(row, columns)
                conversation, unread = _conversation(record, source)
                check(conversation)
            except (_NotAConversation, AdaptError) as error:
                reader.skip(place, BadRow(str(error)))
                continue
            for key in unread:
                reader.skip(place, Notice(f"the text in `{key}` is not trained on. {_HOW_TO_ADD_A_COLUMN}"))
            reader.good_rows += 1
            yield conversation


def _conversation(record: Record, source: ChatSource) -> tuple[Conversation, list[str]]:
    """Return the row's conversation, and the names of the fields whose text is not in it."""
    column, is_mapped = source.column, source.prompt or source.response
    key = None if is_mapped else _first_filled(record, (column,) if column else _MESSAGES)
    if key:
        messages, read = _parsed(record[key]), [key]
        if not isinstance(messages, list):
            raise _NotAConversation(f"`{key}` is not a list of messages")
    elif column:
        raise _NotAConversation(f"the row has no column {column!r}, only {list(record)}")
    else:
        messages, read = _instruction_messages(record, source)
    turns = list(map(_turn, messages))
    if not any(turn["role"] == "assistant" for turn in turns):
        raise _NotAConversation("the conversation has no assistant turn")

    history = _history(record.get("history"))
    system = [{"role": "system", "content": record[key]} for key in _filled(record, _SYSTEM_PROMPTS)]
    conversation = _joined(list(map(_turn, system)), list(map(_turn, history)), turns)
    read += ["history"] if history else []
    fields = [(name, value) for name, value in record.items() if name not in read]
    fields += [field for message in (*history, *messages) for field in message.items()]
    return conversation, _unread(fields, conversation)


def _joined(system: Conversation, history: Conversation, turns: Conversation) -> Conversation:
    """Return one system prompt, the earlier turns unless `turns` repeats them, and then `turns`."""
    spoken = []
    for part in history, turns:
        opening = list(takewhile(lambda turn: turn["role"] == "system", part))
        system = [*system, *opening]
        spoken.append(part[len(opening) :])
    history, turns = spoken
    prompt = "\n\n".join(dict.fromkeys(turn["content"] for turn in system))
    earlier = [] if len(turns) > len(history) and turns[: len(history)] == history else history
    return [*([{"role": "system", "content": prompt}] if prompt else []), *earlier, *turns]


def _unread(fields: Iterable[tuple[str, object]], conversation: Conversation) -> list[str]:
    all_text = "\n".join(turn["content"] for turn in conversation)
    unread = (
        str(name)
        for name, value in fields
        if str(name).lower() not in {*_LABELS, "role", "from", "content", "value"}
        and not str(name).lower().endswith("_id")
        and isinstance(value, str | list | dict)
        and any(map(str.isalpha, str(value)))
        and str(value).strip() not in all_text
    )
    return list(dict.fromkeys(unread))


def _instruction_messages(record: Record, source: ChatSource) -> tuple[list[Any], list[str]]:
    """Return the messages, and the columns that they were made from."""
    prompt_key = _first_filled(record, (source.prompt,) if source.prompt else _PROMPTS)
    response_key = _first_filled(record, (source.response,) if source.response else _RESPONSES)
    if not (prompt_key and response_key):
        filled = [name for name, value in record.items() if not _is_empty(value)]
        raise _NotAConversation(
            "the row needs `messages`, or a prompt (`instruction` or `prompt`) and a response (`response`, "
            "`output` or `completion`). If your columns have other names, set the source's `prompt` and "
            f"`response`. The row has text in {filled}"
        )
    if source.context and source.context not in record:
        raise _NotAConversation(f"the row has no column {source.context!r}, only {list(record)}")
    prompt = record[prompt_key]
    response = record[response_key]
    read = [prompt_key, response_key]
    # In TRL's conversational layout, both are lists of messages already.
    if isinstance(prompt, list) and isinstance(response, list):
        return [*prompt, *response], read
    if isinstance(prompt, list | dict):
        return _exchange(prompt, response), read

    # Other columns of the request are added after the prompt, such as a `question` after an `instruction`.
    contexts = (source.context,) if source.context else _CONTEXTS
    others = contexts if source.prompt else (*contexts, *_PROMPTS, *_CHOICES)
    parts = [str(prompt).strip()]
    for key in _filled(record, others):
        if key in read:
            continue
        read.append(key)
        value = record[key]
        for part in value if isinstance(value, list) else [value]:
            text = "" if _is_empty(part) else str(part).strip()
            if key in _CONTEXTS or key not in _PROMPTS:
                parts.append(text)
            elif parts[0] in text:  # Some datasets add the whole request again, as one column.
                parts = [text, *(earlier for earlier in parts[1:] if earlier not in text)]
            elif text not in parts:
                parts.append(text)
    return _exchange("\n\n".join(filter(None, parts)), response), read


def _history(value: object) -> list[Any]:
    """Return earlier turns, given as messages or as pairs. A `history` that is not a list is ignored."""
    earlier = _parsed(value)
    messages: list[object] = []
    for entry in earlier if isinstance(earlier, list) else ():
        if isinstance(entry, list) and len(entry) == 2:
            messages += _exchange(*entry)
        elif isinstance(entry, dict) and entry.keys() & {"role", "from"}:
            messages.append(entry)
        elif isinstance(entry, dict) and _first_filled(entry, _PROMPTS) and _first_filled(entry, _RESPONSES):
            messages += _exchange(*(entry[_filled(entry, names)[0]] for names in (_PROMPTS, _RESPONSES)))
        else:
            raise _NotAConversation(
                "an entry of its `history` is neither a message nor a prompt and a response"
            )
    return messages


def _exchange(prompt: object, response: object) -> list[object]:
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]


def _turn(message: object) -> dict[str, str]:
    if not isinstance(message, dict):
        raise _NotAConversation("a message is not an object with `role` and `content`")
    role = message.get("role", message.get("from"))
    content = message.get("content", message.get("value"))
    if str(role).lower() not in _ROLES:
        raise _NotAConversation(f"the role {role!r:.40} is not system, user or assistant")
    if _first_filled(message, ("tool_calls", "function_call")):
        raise _NotAConversation(f"the {role} turn calls a tool, which cannot be trained on")
    # A spreadsheet's export writes the answer 42 as a number.
    text = str(content).strip(" \t\r\n") if type(content) in (str, int, float) else ""
    if not text or _is_empty(content) or _SURROGATE.search(text):
        raise _NotAConversation(f"the {role} turn has no valid text")
    return {"role": _ROLES[str(role).lower()], "content": text}


def _parsed(value: object) -> object:
    # CSV and SQLite hold a list as JSON text.
    return parse_line(value) if isinstance(value, str) else value


def _filled(record: Record, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if not _is_empty(record.get(name))]


def _first_filled(record: Record, names: tuple[str, ...]) -> str | None:
    return next(iter(_filled(record, names)), None)


def _is_empty(value: object) -> bool:
    # pandas writes an empty cell as NaN.
    is_nan = isinstance(value, float) and math.isnan(value)
    return is_nan or value in (None, []) or not str(value).strip()
