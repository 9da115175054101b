"""What the new language's words mean, learned from sentence pairs and dictionaries. No torch is needed.

`word_tables.py` translates words and glosses sentences. `token_meanings.py` does the same for tokens, for the
embeddings. Both combine the word alignment of `align.py` with a dictionary.
"""
