"""One model-written text, and a writer of it for each format."""

import csv
import io
import json
import sqlite3
import tarfile
import zlib
from contextlib import closing
from html import escape
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow
import pyarrow.feather
import pyarrow.parquet

from tests.corpus.savings import lines

TEXT = [
    "ಮಳೆ ಬಂತು, ಕೆರೆ ತುಂಬಿತು; ಊರಿಗೆ ಹಬ್ಬ.",
    'ಅವಳು "ನಾಳೆ ಬಾ" ಎಂದಳು.',
    "ಅಕ್ಕಿ & ರಾಗಿ: 2 < 3 ಎಂದು ಕಾರ್\u200cನಲ್ಲಿ ಬರೆದಿದೆ.",
    "ಬೆಳಿಗ್ಗೆ ಎದ್ದ ರೈತರು ಹೊಲಕ್ಕೆ ಹೋಗಿ ಬೀಜ ಬಿತ್ತಿದರು, ಮಧ್ಯಾಹ್ನ ಮರದ ಕೆಳಗೆ ಕುಳಿತು ರೊಟ್ಟಿ ತಿಂದರು, ಸಂಜೆ ದನಗಳನ್ನು "
    "ಮನೆಗೆ ಕರೆತಂದರು ಮತ್ತು ರಾತ್ರಿ ದೇವಸ್ಥಾನದ ಮುಂದೆ ಸೇರಿ ಮುಂದಿನ ವರ್ಷದ ಜಾತ್ರೆಯ ಬಗ್ಗೆ ಮಾತನಾಡಿದರು.",
]
ENGLISH = [
    "The rain came, the lake filled; a feast for the village.",
    'She said "come tomorrow".',
    "Rice & millet: 2 < 3, it says on the car.",
    "The farmers sowed in the morning, ate at noon and talked about next year's fair at night.",
]
PAIRS = list(zip(ENGLISH, TEXT, strict=True))
ROWS = [("id", "text"), *enumerate(TEXT, 1)]
LIBREOFFICE = Path(__file__).with_name("libreoffice")
"""`TEXT` as LibreOffice 7.4 saves it. The PDF's spaces and digits are in another font than its words."""


def each(template, texts=TEXT, spell=escape):
    return "".join(template.format(text=spell(text), n=n) for n, text in enumerate(texts, 1))


def cldf(tables):
    """Return a CLDF dataset's files, given the lines of each table. A column is named by its CLDF term."""
    terms = "http://cldf.clld.org/v1.0/terms.rdf#"
    described = []
    for kind, rows in tables.items():
        columns = [{"name": name, "propertyUrl": terms + name} for name in rows[0].split(",")]
        described.append(
            {"url": f"{kind}.csv", "dc:conformsTo": terms + kind, "tableSchema": {"columns": columns}}
        )
    metadata = json.dumps({"dc:conformsTo": f"{terms}Dictionary", "tables": described}, indent=1)
    return {"cldf-metadata.json": metadata} | {f"{kind}.csv": rows for kind, rows in tables.items()}


def each_pair(template, spell=escape):
    return "".join(template.format(en=spell(en), kn=spell(kn)) for en, kn in PAIRS)


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


def page(body):
    return f"<!DOCTYPE html>\n<html><head><title>Title</title></head>\n<body>\n{body}</body></html>\n"


def wiki(pages):
    names = '<siteinfo><namespaces><namespace key="14">ವರ್ಗ</namespace></namespaces></siteinfo>'
    return f'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">\n{names}\n{pages}</mediawiki>\n'


def delimited(delimiter):
    csv.writer(file := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(ROWS)
    return file.getvalue()


def zipped(members):
    with ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return file.getvalue()


def wet(texts, kind="conversion"):
    records = [("warcinfo", b"format: WET"), *((kind, text.encode()) for text in texts)]
    head = b"WARC/1.0\r\nWARC-Type: %s\r\nWARC-Target-URI: urn:page\r\nContent-Length: %d\r\n\r\n%s\r\n\r\n"
    return b"".join(head % (name.encode(), len(body), body) for name, body in records)


def xlsx(**sheets):
    from openpyxl import Workbook

    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(name, member, edit):
    """LibreOffice's file of this name, with one of its parts changed."""
    with ZipFile(LIBREOFFICE / name) as package:
        members = {each: package.read(each) for each in package.namelist()}
    return zipped(members | {member: edit(members[member].decode())})


def pdf(*pages):
    """A PDF whose glyphs stand for the characters in the order given, with a line of a page for each text."""
    alphabet = sorted(set("".join(map("".join, pages))))
    codes = {letter: f"{code:02x}" for code, letter in enumerate(alphabet, 33)}
    meanings = "".join(f"<{code}> <{ord(letter):04x}>\n" for letter, code in codes.items())
    drawn = ["".join(f"<{''.join(map(codes.get, text))}> Tj 0 -14 Td " for text in texts) for texts in pages]
    return pdf_of_streams(
        f"begincmap {len(codes)} beginbfchar\n{meanings}endbfchar endcmap".encode(),
        [f"BT /F 10 Tf 50 700 Td {commands}ET".encode() for commands in drawn],
    )


def pdf_of_streams(to_unicode, pages):
    def stream(content):
        packed = zlib.compress(content, 1)
        return b"<</Length %d/Filter/FlateDecode>>\nstream\n%s\nendstream" % (len(packed), packed)

    kids = b" ".join(b"%d 0 R" % (5 + 2 * number) for number in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[%s]/Count %d>>" % (kids, len(pages)),
        b"<</Type/Font/Subtype/Type1/BaseFont/Own/FirstChar 33/Widths[%s]/ToUnicode 4 0 R>>"
        % (b"500 " * 200),
        stream(to_unicode),
    ]
    for content in pages:
        sheet = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F 3 0 R>>>>"
        objects += [sheet + b"/Contents %d 0 R>>" % (len(objects) + 2), stream(content)]
    file, places = b"%PDF-1.4\n", b""
    for number, content in enumerate(objects, 1):
        places += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    end = b"xref\n0 %d\n0000000000 65535 f \n%strailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n"
    return file + end % (len(objects) + 1, places, len(objects) + 1, len(file))


def _arrow(write):
    write(pyarrow.table({"id": range(1, len(TEXT) + 1), "text": TEXT}), file := io.BytesIO())
    return file.getvalue()


def _sqlite():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE pages (id, text)").executemany(
            "INSERT INTO pages VALUES (?, ?)", ROWS[1:]
        )
        return database.serialize()


ARTICLE = "<page><title>ಮಳೆ</title><ns>0</ns><revision><text>{text}</text></revision></page>\n"
_SUBSTATION = "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"
_UNIT = '<tu><tuv xml:lang="en-GB"><seg>{en}</seg></tuv>\n<tuv xml:lang="kn-IN"><seg>{kn}</seg></tuv></tu>\n'
_SIDES = "<source>{en}</source>\n<target>{kn}</target>"
_XML = '<?xml version="1.0" encoding="UTF-8"?>\n'

TRANSLATIONS = {
    "a.tmx": f'{_XML}<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx><body>\n{each_pair(_UNIT)}</body></tmx>\n',
    "a.xlf": f'{_XML}<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2">\n'
    + '<file source-language="en" target-language="kn"><body>\n'
    + each_pair(f"<trans-unit>{_SIDES}<note>A note</note></trans-unit>\n")
    + "</body></file></xliff>\n",
    "a.xliff": f'{_XML}<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="kn">'
    + "<file>\n"
    + each_pair(f"<unit><segment>{_SIDES}</segment></unit>\n")
    + "</file></xliff>\n",
    "a.po": 'msgid ""\nmsgstr "Language: kn\\n"\n\n'
    + each_pair("#: a.c:1\nmsgid {en}\nmsgstr {kn}\n\n", quoted),
}
TEXT_FILES = TRANSLATIONS | {
    "a.txt": lines(TEXT),
    "sentences.txt": each("{n}\t{text}\n", spell=str),
    "a.conllu": each("# sent_id = {n}\n# text = {text}\n1\tಮಳೆ" + "\t_" * 8 + "\n\n", spell=str),
    "a.srt": each("{n}\n00:00:0{n},000 --> 00:00:0{n},900\n<i>{text}</i>\n\n", spell=str),
    "a.ass": _SUBSTATION
    + each("Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{{\\i1}}{text}\n", spell=str),
    "a.vtt": "WEBVTT\n\nNOTE A note\n\n" + each("cue-{n}\n00:0{n}.000 --> 00:0{n}.900\n<v Ravi>{text}\n\n"),
    "a.html": page(each("<p>{text}</p>\n")),
    "knwiki.xml": wiki(each(ARTICLE)),
    "wiki_00": each('<doc id="{n}" url="?curid={n}" title="ಮಳೆ">\nಮಳೆ\n\n{text}\n\n</doc>\n'),
    "wiki_01": each(
        '{{"id": "{n}", "title": "ಮಳೆ", "text": {text}}}\n', spell=lambda text: quoted(escape(text))
    ),
    "a.usfm": "\\id JUD\n\\c 1\n\\p\n" + each("\\v {n} {text}\n", spell=str),
    "a.usx": '<?xml version="1.0" encoding="UTF-8"?><usx><book code="JUD"/><para style="p">'
    + each('<verse number="{n}"/>{text}')
    + "</para></usx>",
    "osis.xml": "<osis>" + each('<verse osisID="Jude.1.{n}">{text}</verse>') + "</osis>",
    "a.lift": "<lift><entry>"
    + each('<example><form lang="kn"><text>{text}</text></form></example>')
    + "</entry></lift>",
    "a.flextext": "<document><interlinear-text>"
    + each('<phrase><item type="txt" lang="kn">{text}</item></phrase>')
    + "</interlinear-text></document>",
    "a.sfm": each("\\lx ಮಳೆ\n\\xv {text}\n\n", spell=str),
    "kan-eng.tei": "<TEI>"
    + each('<entry><cit type="example"><quote>{text}</quote></cit></entry>')
    + "</TEI>",
    "kaikki.jsonl": each(
        '{{"word": "ಮಳೆ", "lang_code": "kn", "senses": [{{"examples": [{{"text": {text}}}]}}]}}\n',
        spell=quoted,
    ),
    "a.jsonl": each('{{"id": {n}, "text": {text}}}\n', spell=quoted),
    "a.json": quoted([{"text": text} for text in TEXT]),
    "a.csv": delimited(","),
    "a.tsv": delimited("\t"),
}
BINARY_FILES = {path.name: path.read_bytes() for path in sorted(LIBREOFFICE.iterdir())} | {
    "a.warc.wet": wet(TEXT),
    "a.parquet": _arrow(pyarrow.parquet.write_table),
    "a.feather": _arrow(pyarrow.feather.write_feather),
    "a.db": _sqlite(),
    "a.zip": zipped({"texts/b.html": page(each("<p>{text}</p>", TEXT[2:])), "texts/a.txt": lines(TEXT[:2])}),
    "a.tar.gz": tarred({"./texts/a.txt": lines(TEXT)}),
}
FILES = {name: text.encode() for name, text in TEXT_FILES.items()} | BINARY_FILES
