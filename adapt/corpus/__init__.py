"""Read the recipe's sources into cleaned training and held-out text, conversations and task records.

Start with `prepare`, which runs `sources`, `dedup`, `cleaning`, `splits` and `statistics` in order.
Sentence pairs and dictionaries come in through `pair_sources`, and `bilingual` splits them.
`held_out` keeps test data out of all training data.
"""

from adapt.corpus.bilingual import print_pairs
from adapt.corpus.by_language import held_out_by_language
from adapt.corpus.held_out import Unseen, identify_tasks
from adapt.corpus.pair_sources import identify_pairs
from adapt.corpus.prepare import prepare, prepare_from_trained
from adapt.corpus.records import identify_chat, read_conversations, read_records
from adapt.corpus.sources import identify, read_documents, read_numbered
from adapt.corpus.splits import Corpus, Pair

__all__ = [
    "Corpus",
    "Pair",
    "Unseen",
    "held_out_by_language",
    "identify",
    "identify_chat",
    "identify_pairs",
    "identify_tasks",
    "prepare",
    "prepare_from_trained",
    "print_pairs",
    "read_conversations",
    "read_documents",
    "read_numbered",
    "read_records",
]
