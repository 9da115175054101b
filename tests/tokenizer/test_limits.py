"""The edges of what a tokenizer is learnt from, and of what it may learn."""

import pytest

from adapt import AdaptError
from adapt.tokenizer import languages
from adapt.tokenizer.sample import take_sample
from adapt.tokenizer.targets import Targets


def test_a_language_has_its_files_in_every_compression(tmp_path):
    paths = [tmp_path / f"kan_b.txt{suffix}" for suffix in ("", ".bz2", ".gz", ".xz", ".zst")]
    for path in paths:
        path.touch()
    assert languages.files_by_language(tmp_path)["kan"] == paths


def test_text_beyond_the_sample_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(languages, "take_sample", lambda texts, _, seed: take_sample(texts, 100, seed))
    languages.train_language(["rain falls"] * 30, tmp_path / "bpe_eng.json", 300, 2)
    assert "sample of 100 bytes, which skips the other 200" in caplog.text


def test_a_vocabulary_smaller_than_its_special_tokens_is_refused(build):
    with pytest.raises(AdaptError, match="of 3 is too small"):
        build(method="unigram", vocab_size=3)


def test_a_prefix_is_claimed_only_if_a_target_script_lies_under_it():
    assert Targets(("Knda",)).claims("ಕ".encode()[:2])
    assert not Targets(("Knda",)).claims(b"\xef\x82")
