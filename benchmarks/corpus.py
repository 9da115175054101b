"""Reading and cleaning a corpus.

python -m benchmarks.corpus {formats,limits,speed} ...
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import yaml

from adapt import AdaptError
from adapt.console import log, print_table
from adapt.corpus import read_documents
from adapt.recipe import Source, load_recipe
from benchmarks.processes import Commands
from tests.corpus import writers
from tests.corpus.savings import SAMPLE, SAVINGS
from tests.corpus.test_archives import PAST_THE_LIMITS
from tests.corpus.texts import save, sentences

OUTCOMES = SAME, EXPLAINED, CRASHED, MISREAD = "Same result", "Message", "Exception", "Silently misread"
LOADERS = {"txt": "text", "csv": "csv", "tsv": "csv", "jsonl": "json", "json": "json", "parquet": "parquet"}
RECIPE = (
    "name: ಕನ್ನಡ\nlanguage: no\ndata:\n  target:\n    - {path: a.csv, limit: 1MB}\ntokenizer:\n  method: bpe\n"
)
RECIPE_SAVINGS = [
    RECIPE.encode("utf-8-sig"),
    RECIPE.encode("utf-16"),
    *(
        RECIPE.replace(old, new).encode()
        for old, new in [
            ("\n", "\r\n"),
            ("\n", "\r"),
            ("\n", "  \n\n"),
            ("\n", " # a note\n"),
            ("  ", "\t"),
            (": ", ":\u00a0"),
            ("name", "---\nname"),
            ("language", "Language"),
            ("1MB", "1 mb"),
            ("a.csv", "'a.csv'"),
        ]
    ),
]

READ = """
import re, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
from adapt import AdaptError
from adapt.corpus import read_documents
from adapt.recipe import Source

start = time.process_time()
try:
    outcome = f"{sum(1 for _ in read_documents(Source(path=sys.argv[1]), ['kan'])):,} documents"
except AdaptError as error:
    outcome = "out of memory" if "MemoryError" in str(error) else "refused"
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(outcome, f"{time.process_time() - start:.1f}", f"{peak / 1000:.0f}", sep="|")
"""

LANGUAGES = {"pages": "kan", "lines": "kin"}
WORDS_PER_LINE = {"pages": 20, "lines": 7}
ADAPT = """
import sys, pathlib
from adapt.corpus import identify, prepare
from adapt.recipe import load_recipe
recipe, folder = load_recipe(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2])
identify(recipe.data)
prepare(recipe.data, languages=recipe.language, seed=0, folder=folder)
"""


def outcome(read: Callable[[Path], object], path: Path, expected: object) -> str:
    try:
        return SAME if read(path) == expected else MISREAD
    except AdaptError:
        return EXPLAINED
    except Exception:
        return CRASHED


def with_adapt(path: Path) -> list[str]:
    return list(read_documents(Source(path=path)))


def with_datasets(path: Path) -> list[str]:
    """Read the file with the loader and delimiter that its suffix calls for, and skip empty rows."""
    import datasets

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(logging.CRITICAL)
    suffix = path.suffixes[0][1:].lower()
    options = {"delimiter": "\t"} if suffix == "tsv" else {}
    rows = datasets.load_dataset(LOADERS[suffix], data_files=str(path), split="train", **options)
    texts = rows[rows.column_names[0] if rows.num_columns == 1 else "text"]
    return [str(text).strip(" ") for text in texts if text is not None and str(text).strip()]


def formats() -> None:
    """Compare how adapt and `datasets` read one sample that is saved in many ordinary ways."""
    log.setLevel(logging.ERROR)
    counts: dict[str, Counter[str]] = {name: Counter() for name in ("adapt", "datasets", "adapt, recipes")}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"HF_HOME": scratch, "HF_HUB_OFFLINE": "1"}
        for saving in SAVINGS:
            path = Path(tempfile.mkdtemp(dir=scratch), saving.name)
            saving.write(path)
            counts["adapt"][outcome(with_adapt, path, SAMPLE)] += 1
            if ".db" not in saving.name.lower():
                counts["datasets"][outcome(with_datasets, path, SAMPLE)] += 1
        recipe = Path(scratch, "recipe.yaml")
        recipe.write_bytes(RECIPE.encode())
        clean = load_recipe(recipe)
        for content in RECIPE_SAVINGS:
            recipe.write_bytes(content)
            counts["adapt, recipes"][outcome(load_recipe, recipe, clean)] += 1
    rows = (
        [name, str(count.total()), *(str(count[kind]) for kind in OUTCOMES)] for name, count in counts.items()
    )
    print_table(["Reader", "Files", *OUTCOMES], rows)


def large_files() -> dict:
    texts = sentences(1000, length=40)
    record = json.dumps({"text": texts[0]}, ensure_ascii=False)
    count = 260 * 10**6 // len(record.encode())
    unit = '<tu><tuv xml:lang="kn"><seg>{text}</seg></tuv></tu>\n'
    body = writers.each("<w:p><w:r><w:t>{text}</w:t></w:r></w:p>", texts) * 20
    return {
        "list.json": lambda: '{"data": [' + ", ".join([record] * count) + "]}",
        "by-id.json": lambda: "{" + ", ".join(f'"{n}": {record}' for n in range(count)) + "}",
        "memory.tmx": lambda: f"<tmx>{writers.each(unit, texts) * 100}</tmx>",
        "wiki.xml": lambda: writers.wiki(writers.each(writers.ARTICLE, texts) * 20),
        "book.docx": lambda: writers.edited(
            "a.docx", "word/document.xml", lambda xml: xml.replace("<w:body>", f"<w:body>{body}")
        ),
        "sheet.xlsx": lambda: writers.xlsx(Sheet=[("id", "text"), *enumerate(sentences(20_000, length=40))]),
    }


def limits() -> None:
    """Time the refusal of files past the limits, and the reading of large ones, in 2 GB of memory."""
    files = {name: write for name, (write, _) in PAST_THE_LIMITS.items()} | large_files()
    rows = []
    for name, write in files.items():
        with tempfile.TemporaryDirectory() as folder:
            path = save(Path(folder, name), write())
            result = subprocess.check_output([sys.executable, "-c", READ, path], text=True)
            rows.append([name, f"{path.stat().st_size / 10**6:.2f}", *result.strip().split("|")])
    print_table(["File", "MB", "Outcome", "CPU seconds", "Peak MB"], rows)


def random_lines(files: Path, length: int) -> Iterator[str]:
    words = np.array(" ".join(read_documents(Source(path=files))).split(), object)
    rng = np.random.default_rng(0)
    while True:
        yield from map(" ".join, words[rng.integers(len(words), size=(10_000, length))].tolist())


def documents(corpora: Path, shape: str, eval_file: Path) -> Iterator[str]:
    own = random_lines(corpora / f"{LANGUAGES[shape]}_*.txt.gz", WORDS_PER_LINE[shape])
    english = random_lines(corpora / "eng_*.txt.gz", WORDS_PER_LINE[shape])
    eval_lines = eval_file.read_text(encoding="utf-8").splitlines()
    footers = [next(own) for _ in range(50)]
    for number in count():
        lines = english if number % 30 == 0 else own
        page = [next(lines) for _ in range(1 + number % 19 if shape == "pages" else 1)]
        if number % 1000 == 1:
            page[0] += " " + eval_lines[number // 1000 % len(eval_lines)]
        document = "\n".join([*page, footers[number % 50]] if shape == "pages" else page)
        yield from [document] * (2 if number % 20 == 0 else 1)


def write_job(corpora: Path, shape: str, megabytes: int, folder: Path) -> Path:
    eval_file = corpora.resolve() / "eval" / f"flores200_dev.{LANGUAGES[shape]}.txt"
    crawl = folder / ("crawl.jsonl" if shape == "pages" else "crawl.txt")
    room = megabytes * 10**6
    with crawl.open("w", encoding="utf-8") as file:
        for document in documents(corpora, shape, eval_file):
            print(
                json.dumps({"text": document}, ensure_ascii=False) if shape == "pages" else document,
                file=file,
            )
            room -= len(document.encode())
            if room <= 0:
                break
    data = {
        "target": str(crawl),
        "eval": {"flores": str(eval_file)},
        "min_characters": 20,
        "min_script_share": 0.5,
    }
    recipe = {"name": "crawl", "language": LANGUAGES[shape], "data": data, "tokenizer": {"method": "bpe"}}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"


def measure(command: list[str], folder: str) -> list[str]:
    """Return the seconds, the busy cores, and the peak resident memory summed over all processes."""
    offline = {"HF_HOME": folder, "HF_HUB_OFFLINE": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    peak = 0
    seconds_by_process = {}
    start = time.perf_counter()
    job = psutil.Popen([sys.executable, *command, folder], env={**os.environ, **offline})
    while job.poll() is None:
        with suppress(psutil.Error):
            family = [job, *job.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
            seconds_by_process |= {process.pid: sum(process.cpu_times()[:2]) for process in family}
        time.sleep(0.05)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command)
    seconds = time.perf_counter() - start
    return [f"{seconds:.1f}", f"{sum(seconds_by_process.values()) / seconds:.2f}", f"{peak / 10**6:,.0f}"]


def speed(corpora: Path, megabytes: list[int], shape: str, no_baseline: bool) -> None:
    """Compare the time, cores and memory of corpus preparation with those of a plain `datasets` script.

    The corpora's words are drawn at random into a crawl with duplicates, boilerplate, English and eval
    sentences.
    """
    tools = {"adapt": ["-c", ADAPT], "datasets": ["-m", "benchmarks.corpus_baseline"]}
    rows = []
    for size in megabytes:
        with tempfile.TemporaryDirectory() as inputs:
            recipe = write_job(corpora, shape, size, Path(inputs))
            for name in ["adapt"] if no_baseline else tools:
                with tempfile.TemporaryDirectory() as output:
                    measured = measure([*tools[name], str(recipe)], output)
                    kept = json.loads(Path(output, "statistics.json").read_bytes())["target"]
                kept_bytes = kept["train"]["bytes"] + kept["held_out"]["bytes"]
                rows.append([name, f"{size:,}", *measured, f"{kept_bytes / 10**6:.1f}"])
    print_table(["Tool", "MB of text", "Seconds", "Busy cores", "Peak MB", "MB kept"], rows)


def main() -> None:
    commands = Commands(__doc__)
    commands.add("formats", formats)
    commands.add("limits", limits)
    parser = commands.add("speed", speed, "corpora")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--shape", choices=LANGUAGES, default="pages", help="JSON Lines pages or short lines")
    parser.add_argument("--no-baseline", action="store_true")
    commands.run()


if __name__ == "__main__":
    main()
