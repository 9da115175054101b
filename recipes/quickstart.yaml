# A few minutes on a laptop, to see every step work. So little text cannot make a good model.
# The sample text, sentence pairs and dictionary are model-written, and no speaker has checked them.
name: quickstart
language: kan
seed: 4  # holds out about a twentieth of both samples

model:
  base: HuggingFaceTB/SmolLM2-135M

data:
  target: [quickstart/kannada]
  parallel: [quickstart/sentences.tsv]
  dictionary: [quickstart/dictionary.tsv]
  replay: [quickstart/english.txt]

tokenizer:
  new_tokens: 2000

training:
  sequence_length: 128
  batch_tokens: 512
  tokens: 12k

evaluation:
  held_out_limit: 7KB
