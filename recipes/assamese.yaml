# A tokenizer for Assamese, from a crawl in SQLite. With no `model`, the run ends at the tokenizer.
#
#   adapt run recipes/assamese.yaml data.target.0.path=crawl.db
#
# If the database has several tables, or no column named `text`, the error lists the candidates for
# data.target.0.table and data.target.0.column.
name: assamese
language: asm

data:
  target:
    - path: ../data/assamese.db
      batch_size: 50000
  # Keyboards write য়, ড় and ঢ় as one character or as two. Duplicates are found only with one spelling.
  normalize: nfc

tokenizer:
  method: bpe
  vocab_size: 50000
  normalizer: nfc
  pre_tokenizer: whitespace
  special_tokens:
    - unk: "[UNK]"
    - pad: "[PAD]"
    - bos: "[BOS]"
    - eos: "[EOS]"
  template: bos_eos
