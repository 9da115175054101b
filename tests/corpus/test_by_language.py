"""A recipe with several languages reports each one."""

import pytest

from adapt.corpus import Corpus, held_out_by_language
from adapt.recipe import Source
from tests.tokenizer.samples import invented

TEXTS = ["ಮಳೆ ಬಂತು (rain)", "आज बारिश हुई", "आज पाऊस पडला", "It rained"]


@pytest.mark.parametrize(
    ("languages", "named", "expected"),
    [
        (["kan", "hin", "eng"], {}, {"kan": [0], "hin": [1, 2], "eng": [3]}),
        (["kan", "hin", "mar"], {1: "hin", 2: "mar"}, {"kan": [0], "hin": [1], "mar": [2]}),
        (["hin", "mar"], {}, {}),
        (["hin", "mar"], {2: "mar"}, {"mar": [2]}),
        (["qaa", "eng"], {}, {}),  # The Latin text may be in either.
        (["srp", "eng"], {}, {}),  # The same is true here, as there is no Cyrillic.
    ],
)
def test_a_document_is_in_its_source_s_language_or_else_its_script_s(tmp_path, languages, named, expected):
    corpus = Corpus(tmp_path)
    corpus.write_held_out("target", enumerate(map(str.encode, TEXTS)))
    sources = [Source(path="text.txt", language=named.get(index)) for index in range(len(TEXTS))]
    found = held_out_by_language(corpus, languages, sources, 1000)
    assert {code: list(map(TEXTS.index, texts)) for code, texts in found.items()} == expected


def test_sources_can_be_named_once_the_run_has_finished(project, tmp_path, capsys):
    paths = {"hin": tmp_path / "a.txt", "mar": tmp_path / "b.txt"}
    paths["hin"].write_text("\n".join(invented("Devanagari", 1000)))
    paths["mar"].write_text("\n".join(invented("Devanagari", 1000, seed=1, between="-")))
    # A headline needs 30 held-out texts of its language.
    keys = "language=[hin, mar]", "evaluation.samples=0", "evaluation.held_out_limit=30kB"
    assert project.run(*keys, f"data.target=[{paths['hin']}, {paths['mar']}]") == 0
    assert "No held-out text is known to be in Hindi and Marathi" in capsys.readouterr().err
    trained = project.metrics()

    named = ", ".join(f"{{path: {path}, language: {code}}}" for code, path in paths.items())
    assert project.run(*keys, f"data.target=[{named}]") == 0
    output, errors = capsys.readouterr()
    assert "held-out Marathi" in output and "No held-out text" not in errors and project.metrics() == trained
    hindi, marathi = (project.report()["sets"][f"target/{code}"]["result"] for code in paths)
    assert marathi["words"] == marathi["texts"] and hindi["words"] > hindi["texts"]
    assert "Bits per byte of Marathi" in (project.output / "report.html").read_text()
    assert "| held-out Hindi |" in (project.output / "model" / "README.md").read_text()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.target.0={path: kannada.txt, language: kn}", "use the same code in both"),
        ("data.replay.0={path: english.txt, language: eng}", "only a source of `data.target`"),
    ],
)
def test_a_language_that_would_go_unreported_is_refused(project, capsys, override, cause):
    assert project.run(override) == 2
    assert cause in capsys.readouterr().err
