"""`method: add_tokens`: train a SentencePiece BPE on the target text, and add the pieces that the base lacks.

This is the classic way to extend a vocabulary, as in Chinese LLaMA (Cui et al., arXiv:2304.08177). The pieces
are learned without regard to the base, so some do not work in it. Those are left out and counted.
"""

import json

from tokenizers import AddedToken

from adapt.console import log
from adapt.files import Json
from adapt.recipe import TokenizerSettings
from adapt.tokenizer.base import Base, Vocabulary
from adapt.tokenizer.folder import BYTE_ALPHABET, METASPACE, TextTokenizer, TrainedTokenizer, is_text
from adapt.tokenizer.from_scratch import NORMAL_PIECE, train_sentencepiece
from adapt.tokenizer.sample import Sample, choose_scripts


def add_tokens(settings: TokenizerSettings, base: Base, sample: Sample) -> TrainedTokenizer:
    scripts, warnings = choose_scripts(settings.scripts, sample, base.tokenizer)
    log.info(
        "Training a SentencePiece BPE of %s pieces for %s.",
        f"{settings.vocab_size:,}",
        " and ".join(scripts.names),
    )
    model = train_sentencepiece(
        map(base.tokenizer.normalize, sample.passages),
        model_type="bpe",
        vocab_size=settings.vocab_size,
        character_coverage=settings.character_coverage,
    )
    if len(model.pieces) < settings.vocab_size:
        warnings.append(f"The text is only enough for a SentencePiece model of {len(model.pieces):,} pieces.")

    vocabulary = Vocabulary(base)
    spelling = base.tokenizer.spelling
    pieces = [
        each.piece.replace(METASPACE, " ").encode() for each in model.pieces if each.type == NORMAL_PIECE
    ]
    lacking = [
        data for data in pieces if scripts.has_token(data) and spelling.token_of(data) not in vocabulary
    ]
    if spelling.byte_level:
        kept = [data.decode() for data in lacking if _can_be_added(data)]
        spec = _with_added_tokens(base.spec, kept)
    else:
        # On a SentencePiece-style base an added token gains or loses spaces, so pieces join the BPE instead.
        kept = _reachable(base, [spelling.token_of(data) for data in lacking])
        spec = _with_merges_for(base, kept)

    if len(kept) < len(lacking):
        warnings.append(
            f"{len(lacking) - len(kept):,} pieces are left out, because the base cannot encode or decode "
            "them. To avoid this, use `tokenizer.method: extend`."
        )
    choices = {"scripts": scripts.names, "as_added_tokens": spelling.byte_level}
    return TrainedTokenizer(spec, choices, warnings)


def _can_be_added(data: bytes) -> bool:
    """Tell whether a byte-level tokenizer would decode these bytes correctly as an added token."""
    # Its decoder reads a token that is all in the byte alphabet as bytes, so "béra" comes back with U+FFFD.
    return is_text(data) and (data.isascii() or not BYTE_ALPHABET.issuperset(data.decode()))


def _with_added_tokens(spec: Json, texts: list[str]) -> Json:
    backend = TextTokenizer.from_spec(spec).backend
    backend.add_tokens([AddedToken(text, normalized=True) for text in texts])
    return json.loads(backend.to_str())


def _with_merges_for(base: Base, tokens: list[str]) -> Json:
    """Add the tokens to the base's BPE, with a merge for every pair of entries that spells one."""
    vocabulary = Vocabulary(base)
    # All tokens are added before any merge, because a token's halves may come later in the list.
    for token in tokens:
        vocabulary.add(token)
    for token in tokens:
        for left, right in vocabulary.merges_for(token):
            vocabulary.merge_last(left, right)
    return vocabulary.spec()


def _reachable(base: Base, tokens: list[str]) -> list[str]:
    """Keep the tokens that still form after the base's own merges, which rank before theirs."""
    model = TextTokenizer.from_spec(_with_merges_for(base, tokens)).backend.model
    model.ignore_merges = False
    return [token for token in tokens if len(model.tokenize(token)) == 1]
