"""A bigram model of the corpus, grafted into a base that does not know the language.

New rows alone cannot learn which token follows which: the layers scramble a token that they have
never seen before it reaches the head. So a few of the first layer's neurons are set free, and made
to fire for new tokens only. They write a code from the token's row into the residual stream, loudly
enough for the head to read it. The architecture stays as it was, and training can undo it all.
"""

from adapt.embeddings.graft.fitting import graft_bigrams
from adapt.embeddings.graft.neurons import GRAFTED_MODULE, check_graftable, is_graftable

__all__ = ["GRAFTED_MODULE", "check_graftable", "graft_bigrams", "is_graftable"]
