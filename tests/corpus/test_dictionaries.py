"""Dictionaries in the formats of their tools: words, forms and example sentences."""

import json

import pytest

from adapt import AdaptError
from adapt.corpus.pair_columns import sides_of
from adapt.corpus.pair_sources import PairReader
from adapt.recipe import Data
from tests.corpus.texts import read, save
from tests.corpus.translations import SENTENCES, tsv
from tests.corpus.writers import cldf

# Each file has the same two entries and one example, and an affix, a note and a part of speech to leave out.
WORDS = {
    *((meaning, form) for meaning in ("child", "baby") for form in ("mtoto", "watoto")),
    *(("go out", form) for form in ("toka", "tokea")),
}
EXAMPLE = ("The child is asleep.", "Mtoto amelala.")


def form(language, text, tag="form"):
    return f'<{tag} lang="{language}"><text>{text}</text></{tag}>'


LIFT = f"""<?xml version="1.0" encoding="UTF-8"?>
<lift version="0.13">
<entry id="v"><lexical-unit>{form("sw", "tokea")}</lexical-unit>
  <relation type="_component-lexeme" ref="b"><trait name="variant-type" value="Free"/></relation></entry>
<entry id="a"><lexical-unit>{form("sw", "mtoto")}</lexical-unit><variant>{form("sw", "watoto")}</variant>
  <sense><grammatical-info value="Noun"/>{form("en", "child", "gloss")}{form("fr", "enfant", "gloss")}
    <note>{form("en", "A note.")}</note>
    <example>{form("sw", "<span>Mtoto</span> amelala.")}
      <translation>{form("en", EXAMPLE[0])}</translation></example>
    <subsense><definition>{form("en", "baby")}</definition></subsense></sense></entry>
<entry id="b"><lexical-unit>{form("sw", "toka")}</lexical-unit>
  <sense>{form("en", "go.out", "gloss")}</sense><sense>{form("en", "AUX", "gloss")}</sense></entry>
<entry><lexical-unit>{form("sw", "-ni")}</lexical-unit><trait name="morph-type" value="suffix"/>
  <sense>{form("en", "in", "gloss")}</sense></entry>
<entry dateDeleted="2020-01-01"><lexical-unit>{form("sw", "maji")}</lexical-unit>
  <sense>{form("en", "fire", "gloss")}</sense></entry>
</lift>
"""
TOOLBOX = r"""\_sh v3.0  400  MDF 4.0

\lx mtoto
\ps n
\pl watoto
\sn 1
\ge child
\gn enfant
\xv |fv{Mtoto} amelala.
\xe The child
is asleep.
\sn 2
\de baby
\nt A note.
\se toka
\va tokea
\ge go_out ; AUX

\lx -ni
\ps suffix
\ge in
"""
TEI = """<TEI xmlns="http://www.tei-c.org/ns/1.0"><text><body>
<entry><form xml:lang="sw"><orth>mtoto</orth><form type="infl"><orth>watoto</orth></form></form>
  <gramGrp><pos>n</pos></gramGrp>
  <sense><cit type="trans"><quote>child</quote></cit><def>mtu mdogo</def>
    <cit type="example"><quote>Mtoto amelala.</quote>
      <cit type="trans"><quote>The child is asleep.</quote></cit></cit></sense>
  <sense><cit type="trans"><quote>baby</quote></cit></sense></entry>
<entry><form xml:lang="sw"><orth>toka</orth><orth type="variant">tokea</orth></form>
  <sense><def>go out<note>A note.</note></def></sense></entry>
</body></text></TEI>
"""


def kaikki(word, senses, forms=(), pos="noun", code="sw", name="Swahili"):
    record = {"word": word, "pos": pos, "lang": name, "lang_code": code, "senses": senses, "forms": forms}
    return json.dumps(record) + "\n"


KAIKKI = (
    kaikki("child", [{"glosses": ["A young person."]}], code="en", name="English")
    + kaikki(
        "mtoto",
        [
            {"glosses": ["child"], "examples": [{"text": EXAMPLE[1], "english": EXAMPLE[0]}]},
            {"glosses": ["child", "baby"]},
        ],
        [{"form": "watoto", "tags": ["plural"]}, {"form": "sw-noun", "tags": ["inflection-template"]}],
    )
    + kaikki("watoto", [{"glosses": ["plural of mtoto"], "form_of": [{"word": "mtoto"}]}])
    + kaikki("toka", [{"glosses": ["go out"]}], [{"form": "tokea", "tags": ["alternative"]}], "verb")
    + kaikki("-ni", [{"glosses": ["in"]}], pos="suffix")
    + kaikki("eau", [{"glosses": ["water"]}], code="fr", name="French")
)
FILES = {"a.lift": LIFT, "a.sfm": TOOLBOX, "a.tei": TEI, "a.jsonl": KAIKKI}


def read_as(kind, path, language="swh", pivot="eng", **keys):
    data = Data(parallel={"path": path, **keys}, pivot=pivot)
    reader = PairReader.of(data.parallel[0], sides_of(data, [language]), kind)
    return {pair for _, pair in reader.pairs()}, [pair for _, pair in reader.examples]


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_its_words_and_examples(name, tmp_path):
    path = save(tmp_path / name, FILES[name])
    assert read_as("dictionary", path) == read_as("dictionary", tmp_path) == (WORDS, [EXAMPLE])
    assert read_as("parallel", path) == ({EXAMPLE}, [])
    renamed = save(tmp_path / "DICTIONARY.TXT", FILES[name].replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_as("dictionary", renamed) == (WORDS, [EXAMPLE])


def test_wiktionary_is_recognised_in_an_array_or_below_other_lines(tmp_path):
    records = list(map(json.loads, KAIKKI.splitlines()))
    for text in json.dumps(records, indent=1), f'// May\n{{"title": "a", "redirect": "b"}}\n{KAIKKI}':
        assert read_as("dictionary", save(tmp_path / "a.json", text)) == (WORDS, [EXAMPLE])


def test_a_cldf_dataset_is_read_through_its_metadata(tmp_path):
    tables = {
        "EntryTable": ["id,headword,Plural", "1,mtoto,watoto", "2,toka,", "3,tokea,"],
        "SenseTable": ["entryReference,description", "1,child ; baby", "2,go out", "3,go out", "3,[verb]"],
        "ExampleTable": ["translatedText,primaryText", ",".join(EXAMPLE)],
    }
    for name, text in cldf(tables).items():
        save(tmp_path / name, text)
    for path in tmp_path, tmp_path / "cldf-metadata.json":
        assert read_as("dictionary", path) == (WORDS, [EXAMPLE])
    save(tmp_path / "SenseTable.csv", ["entryReference;description", "1;child"])
    with pytest.raises(AdaptError, match=r"SenseTable\.csv has no column 'entryReference'"):
        read_as("dictionary", tmp_path)


def test_the_recipes_languages_choose_among_those_of_a_file(tmp_path):
    path = save(tmp_path / "a.lift", LIFT)
    assert read_as("dictionary", path, pivot="fra")[0] == {("enfant", "mtoto"), ("enfant", "watoto")}
    assert read_as("dictionary", path, "eng", pivot="swh")[0] == {word[::-1] for word in WORDS}
    with pytest.raises(AdaptError, match=r"(?s)which is Kannada.*'sw'"):
        read_as("dictionary", path, "kan")
    toolbox = save(tmp_path / "a.db", TOOLBOX)
    assert ("enfant", "mtoto") in read_as("dictionary", toolbox, pivot="fra", source="national")[0]


def test_an_interlinear_text_gives_sentences_and_glosses(tmp_path):
    def item(kind, text):
        return f'<item type="{kind}" lang="{"en" if kind == "gls" else "sw"}">{text}</item>'

    morphs = f"""<morph type="prefix">{item("cf", "a-")}{item("gls", "he")}</morph>
        <morph type="root">{item("cf", "lala")}{item("gls", "sleep")}</morph>"""
    text = f"""<document version="2"><interlinear-text>{item("title", "Usiku")}<phrase><words>
        <word>{item("txt", "Mtoto")}{item("gls", "child")}</word>
        <word>{item("txt", "amelala")}<morphemes>{morphs}</morphemes>{item("gls", "3SG-PRF-sleep")}</word>
        <word>{item("punct", ".")}</word>
        </words>{item("gls", EXAMPLE[0])}</phrase></interlinear-text></document>"""
    path = save(tmp_path / "a.flextext", text)
    words = {("child", "Mtoto"), ("sleep", "amelala"), ("sleep", "lala")}
    assert read_as("dictionary", path) == (words, [EXAMPLE])
    assert read_as("parallel", path) == ({EXAMPLE}, [])


def test_two_words_on_a_line_are_an_entry_only_in_a_dictionary(tmp_path):
    words = [word for word in sorted(WORDS) if " " not in word[0]]
    path = save(tmp_path / "sw-en.0-5000.txt", [f"{target} {pivot}" for pivot, target in words])
    assert read_as("dictionary", path)[0] == set(words)
    assert read(path)[0] == "mtoto baby"


def test_a_dictionary_without_examples_is_not_parallel_text(tmp_path):
    path = save(tmp_path / "a.sfm", TOOLBOX.replace(r"\xe", r"\nt"))
    with pytest.raises(AdaptError, match=r"Move it to `data\.dictionary`"):
        read_as("parallel", path)


def test_examples_are_trained_on_as_pairs_unless_they_are_held_out_or_test_text(prepared, tmp_path):
    pairs = tsv(tmp_path / "pairs.tsv", SENTENCES[:600])
    held_out = next(iter(prepared(parallel=pairs).held_out_pairs()))
    new, tested = sorted(SENTENCES[600:], key=lambda pair: len(pair.target))[-2:]
    examples = [new, tested, (held_out.pivot, "ಇದು ಬೇರೆ ಅನುವಾದ."), ("Other words.", f"{held_out.target} ಹೌದು.")]
    fields = [f"\\xv {target}\n\\xe {pivot}" for pivot, target in examples]
    dictionary = str(save(tmp_path / "a.sfm", [r"\lx ಮಳೆ", r"\ge rain", *fields]))
    corpus = prepared(parallel=pairs, dictionary=dictionary, eval={"test": [tested.target]})
    assert list(corpus.dictionary()) == [("rain", "ಮಳೆ")]
    assert set(corpus.train_pairs()) - set(SENTENCES[:600]) == {new}
    assert corpus.statistics()["parallel"]["sources"][1]["dropped"] == {"in_held_out": 3}


def test_italics_in_a_definition_are_plain_text(tmp_path):
    lines = [r"\lx ಆಲ", r"\de the tree \emph{Ficus}", r"\lx ಮನೆ", r"\de house"]
    words, _ = read_as("dictionary", save(tmp_path / "words.sfm", lines), "kan")
    assert words == {("the tree Ficus", "ಆಲ"), ("house", "ಮನೆ")}
