"""The shipped recipes that show off the corpus, on small model-written text."""

import sqlite3
from contextlib import closing

from tokenizers import Tokenizer

from adapt.cli import main
from adapt.corpus import Corpus
from tests.corpus.texts import RECIPES, save, sentences

ASSAMESE = ["মই", "অসমী\u09dfা", "ভাষা", "কওঁ", "আজি", "বৰষুণ", "দিছে", "নদীৰ", "পানী", "বা\u09ddিছে"]
KINYARWANDA = [
    "Abana bagiye ku ishuri mu gitondo kandi bize imibare n'Ikinyarwanda.",
    "Imvura yaguye ijoro ryose, ariko abahinzi bazindukiye mu mirima yabo.",
    "Isoko rya Kimironko rifungura saa kumi n'ebyiri za mu gitondo.",
    "Umuhanzi The Ben azataramira i Kigali mu kwezi gutaha.",
    "Murakoze cyane.",
]
FOREIGN = [
    "The children went to school in the morning and learnt their sums.",
    "Les enfants sont allés à l'école et ont appris le calcul.",
    " ".join(["Watoto walikwenda shuleni asubuhi wakajifunza hesabu."] * 6),
]


def test_assamese_runs_whole_from_sqlite(tmp_path):
    texts = sentences(300, ASSAMESE)
    with closing(sqlite3.connect(path := tmp_path / "crawl.db")) as database, database:
        database.execute("CREATE TABLE pages (url, Text)")
        database.executemany("INSERT INTO pages VALUES ('u', ?)", [(text,) for text in texts])
    run = tmp_path / "run"
    assert main(["run", str(RECIPES / "assamese.yaml"), f"data.target.0.path={path}", f"output={run}"]) == 0

    assert Corpus(run / "corpus").statistics()["target"]["read"]["documents"] == 300
    tokenizer = Tokenizer.from_file(str(run / "tokenizer" / "tokenizer.json"))
    assert [tokenizer.id_to_token(index) for index in range(4)] == ["[UNK]", "[PAD]", "[BOS]", "[EOS]"]
    ids = tokenizer.encode("মই অসমী\u09dfা ভাষা কওঁ").ids
    assert (ids[0], ids[-1]) == (2, 3)
    assert tokenizer.decode(ids) == "মই অসমী\u09af\u09bcা ভাষা কওঁ"


def test_kinyarwanda_drops_other_languages_of_its_script(tmp_path):
    path, run = save(tmp_path / "crawl.txt", KINYARWANDA + FOREIGN), tmp_path / "run"
    overrides = [f"data.target=[{path}]", f"output={run}"]
    assert main(["run", str(RECIPES / "kinyarwanda.yaml"), *overrides, "--until", "tokenizer"]) == 0

    corpus = Corpus(run / "corpus")
    assert sorted([*corpus.train("target"), *corpus.held_out("target")]) == sorted(KINYARWANDA)
    dropped = corpus.statistics()["target"]["dropped"]
    assert {name: loss["documents"] for name, loss in dropped.items()} == {
        "foreign_words": 2,
        "stop_words": 1,
    }
    tokenizer = Tokenizer.from_file(str(run / "tokenizer" / "tokenizer.json"))
    assert tokenizer.decode(tokenizer.encode(FOREIGN[1]).ids) == FOREIGN[1]
