"""Archives, and the limits on what a small file may unpack to."""

import errno
import gzip
import tarfile
import tempfile
from zipfile import ZipFile

import pytest

from adapt import AdaptError
from adapt.corpus import identify
from adapt.corpus.pair_sources import PairReader, sides_of
from adapt.corpus.readers import archives, common, glyphs, json_files
from adapt.recipe import Data
from tests.corpus import writers
from tests.corpus.savings import lines, write_parquet
from tests.corpus.texts import read, save
from tests.corpus.writers import FILES, TEXT, edited, tarred, zipped


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_an_archive_is_read_as_its_folder_and_leaves_nothing_behind(tmp_path, scratch, caplog):
    members = {
        "b\\c.txt": "two",
        "a.txt.gz": gzip.compress(b"one"),
        "README.txt": "no",
        "__MACOSX/a.txt": "no",
    }
    path = save(tmp_path / "a.ZIP", zipped(members | {"inner.zip": FILES["a.zip"]}))
    assert read(path) == ["one", "two"]
    assert "files not read: 2 (README.txt, inner.zip)" in caplog.text
    assert identify(Data(target=[str(path)])) == identify(Data(target=[str(path)]))
    assert not any(scratch.iterdir())


def test_nothing_is_unpacked_outside_the_folder_or_through_a_link(tmp_path, scratch):
    outside = save(tmp_path / "outside.txt", "private")
    assert read(save(tmp_path / "a.tgz", tarred({"../../outside.txt": "one", str(outside): "two"}))) == [
        "one",
        "two",
    ]
    assert outside.read_text() == "private"
    (tmp_path / "link.txt").symlink_to(outside)
    with tarfile.open(tmp_path / "b.tar", "w") as archive:
        archive.add(tmp_path / "link.txt", "link.txt")
    with pytest.raises(AdaptError, match="contains no file with text"):
        read(tmp_path / "b.tar")


def test_a_path_may_lead_into_an_archive(tmp_path):
    path = save(tmp_path / "opus.zip", zipped({"a.en-kn.en": "Rain.", "a.en-kn.kn": "ಮಳೆ.", "README": "no"}))
    with pytest.raises(AdaptError, match=r"opus.zip/a.en-kn.kn\). Choose the text files"):
        read(path)
    assert read(path / "*.kn") == read(path / "a.en-kn.kn") == ["ಮಳೆ."]


def test_two_aligned_files_may_lie_in_an_archive(tmp_path):
    path = save(tmp_path / "opus.zip", zipped({"a.en": lines(writers.ENGLISH), "a.kn": lines(TEXT)}))
    data = Data(parallel=[{"source": str(path / "a.en"), "target": str(path / "a.kn")}])
    pairs = PairReader.of(data.parallel[0], sides_of(data, ["kan"])).pairs()
    assert [tuple(pair) for _, pair in pairs] == writers.PAIRS


def test_a_fault_is_located_within_the_archive(tmp_path):
    path = save(tmp_path / "a.zip", zipped({"texts/a.txt": b"one\ncaf\xe9\n"}))
    with pytest.raises(AdaptError, match=f"^{path}/texts/a.txt, line 2"):
        read(path)


def test_names_from_macos_are_read_as_utf_8(tmp_path):
    name = "ಮಳೆ" * 15
    content = zipped({f"{'x' * 135}.txt": "one"}).replace(b"x" * 135, name.encode())
    assert read(save(tmp_path / "a.zip", content) / f"{name}.txt") == ["one"]


def test_a_folders_damaged_archive_is_skipped_unless_it_is_alone(tmp_path, caplog):
    save(tmp_path / "backup.zip", FILES["a.zip"][:99])
    with pytest.raises(AdaptError, match=r"backup\.zip as an archive"):
        read(tmp_path)
    save(tmp_path / "a.txt", TEXT)
    assert read(tmp_path) == TEXT
    assert "files not read: 1 (backup.zip)" in caplog.text


def test_no_archive_is_skipped_because_the_disk_is_full(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(archives.shutil, "copyfileobj", full)
    for name in ("a.txt", "a.zip"):
        save(tmp_path / name, FILES[name])
    with pytest.raises(AdaptError, match="Set TMPDIR"):
        read(tmp_path)


def test_only_the_sentences_of_a_leipzig_corpus_are_read(tmp_path):
    members = {
        f"kan_news/kan_news-{kind}.txt": "1\t2\t3\n" for kind in ("words", "co_n", "inv_so", "sources")
    }
    members["kan_news/kan_news-sentences.txt"] = writers.TEXT_FILES["sentences.txt"]
    assert read(save(tmp_path / "kan_news.tar.gz", tarred(members))) == TEXT


def stating(size, content, member):
    """A zip file whose directory says that one member has this size. Nothing that large need be written."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        with ZipFile(file, "a") as archive:
            archive.getinfo(member).file_size = size
            archive.writestr("last", "")
        file.seek(0)
        return file.read()


def tar_header(size):
    (member := tarfile.TarInfo("a.txt")).size = size
    return gzip.compress(member.tobuf() + bytes(2**14))


def entities():
    levels = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    return f'<!DOCTYPE tmx [<!ENTITY e0 "rain">{levels}]><tmx><tu><tuv><seg>&e10;</seg></tuv></tu></tmx>'


def repeated_cells():
    cell = '<table:table-cell table:number-columns-repeated="16000"><text:p>rain</text:p></table:table-cell>'
    row = f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row></table:table>'
    return edited("a.ods", "content.xml", lambda xml: xml.replace("</table:table>", row))


def repeated_text():
    cell = f"<table:table-cell><text:p>{'rain ' * 6000}</text:p></table:table-cell>"
    row = f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row></table:table>'
    return edited("a.ods", "content.xml", lambda xml: xml.replace("</table:table>", row))


def repeated_spaces():
    spaces = '<text:p>a<text:s text:c="900000000"/></text:p>'
    return edited("a.odt", "content.xml", lambda xml: xml.replace("<office:text>", f"<office:text>{spaces}"))


OVERPACKED = "unpacks to over 200 times its size"
PAST_THE_LIMITS = {
    "lines.txt.gz": (lambda: gzip.compress(b"a\n" * 500_000) * 3000, OVERPACKED),
    "line.jsonl.gz": (lambda: gzip.compress(b"a" * 10**6) * 3000, OVERPACKED),
    "a.zip": (lambda: stating(3 * 10**9, FILES["a.zip"], "texts/a.txt"), OVERPACKED),
    "a.tar.gz": (lambda: tar_header(3 * 10**9), OVERPACKED),
    "a.docx": (lambda: stating(10**8, FILES["a.docx"], "word/document.xml"), "100 MB of markup"),
    "a.xlsx": (lambda: stating(10**9, FILES["a.xlsx"], "xl/sharedStrings.xml"), "1,000 MB of markup"),
    "cells.ods": (repeated_cells, r"row 125\d: the sheet is over the limit"),
    "text.ods": (repeated_text, r"row 66\d\d: the sheet is over the limit"),
    "spaces.odt": (repeated_spaces, "over the limit of 64 MB"),
    "a.pdf": (lambda: writers.pdf_of_streams(b"", [bytes(65 * 10**6)]), "unpacks to over 64 MB"),
    "a.tmx": (entities, "entity"),
    "unit.tmx": (
        lambda: "<tmx><tu>" + f"<seg>{'a' * 1000}</seg>" * 17_000,
        "one <tu> element is over the limit",
    ),
    "lists.json": (lambda: "[" * 10**4, "nested over 100 levels"),
    "objects.json": (lambda: '{"a":' * 10**4, "nested over 100 levels"),
    "a.jsonl": (lambda: lines(['{"a":' * 10**5] * 2), "nested too deeply"),
    "a.html": (lambda: "<div>" * 10**5, "depth"),
}


@pytest.mark.parametrize("name", PAST_THE_LIMITS)
def test_a_file_past_the_limits_is_refused(tmp_path, scratch, name):
    write, cause = PAST_THE_LIMITS[name]
    with pytest.raises(AdaptError, match=cause):
        read(save(tmp_path / name, write()))


@pytest.mark.parametrize(
    ("module", "limit", "name", "cause"),
    [
        (archives, "MAX_MEMBERS", "a.zip", "contains over 1 files"),
        (glyphs, "MAX_PAGE_GLYPHS", "a.pdf", "page 1: the page is over the limit"),
    ],
)
def test_what_is_counted_has_a_limit(tmp_path, monkeypatch, module, limit, name, cause):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(AdaptError, match=cause):
        read(save(tmp_path / name, FILES[name]))


def test_a_parquet_file_is_judged_by_what_it_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "_ALWAYS_ALLOWED_BYTES", 0)
    monkeypatch.setattr(common, "MAX_UNPACKED_RATIO", 5)
    write_parquet(path := tmp_path / "a.parquet", text=["a" * 10**6])
    with pytest.raises(AdaptError, match="unpacks to over 5 times"):
        read(path)


def test_only_a_record_of_a_json_file_has_the_limit_of_a_document(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_DOCUMENT_BYTES", 1000)
    monkeypatch.setattr(json_files, "_PIECE", 100)
    texts = TEXT * 100
    records = [{"text": text} for text in texts]
    for number, (whole, keys) in enumerate(
        [
            (records, {}),
            ({"data": records}, {}),
            ({"other": records, "data": records}, {"table": "data"}),
            ({"id": list(range(len(texts))), "text": texts}, {}),
            ({f"id{n}": record for n, record in enumerate(records)}, {}),
        ]
    ):
        assert read(save(tmp_path / f"{number}.json", writers.quoted(whole)), **keys) == texts
    with pytest.raises(AdaptError, match=r"one record is over the limit.*`table`"):
        read(save(tmp_path / "a.json", writers.quoted({"data": {"items": records}})))


@pytest.mark.parametrize("damage", ["flipped", "zeroed", "cut"])
def test_a_tar_that_is_damaged_between_its_members_is_refused(damage, tmp_path):
    path = tmp_path / "texts.tar"
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for name in "abc":
            tar.add(save(tmp_path / f"{name}.txt", ["ಮಳೆ ಬರುತ್ತಿದೆ."]), f"{name}.txt")
    before, header, after = (
        path.read_bytes()[part] for part in (slice(1024), slice(1024, 1536), slice(1536, None))
    )
    rest = {"flipped": b"x" + header[1:] + after, "zeroed": bytes(512) + after, "cut": b""}
    path.write_bytes(before + rest[damage])
    with pytest.raises(AdaptError, match="damaged or cut off at byte 1,024"):
        read(path)
