# Llama-3.2-1B's tokenizer with the pieces of a Kannada SentencePiece BPE as added tokens. No model is trained.
#
#   adapt run recipes/kannada-add-tokens.yaml hub.repo=YOU/Llama-3.2-Kannada-tokenizer
#
# `method: extend`, as in kannada.yaml, gives shorter text for the same number of tokens.
name: kannada-add-tokens
language: kan
model:
  base: meta-llama/Llama-3.2-1B
data:
  target:
    - {dataset: wikimedia/wikipedia, config: 20231101.kn}
tokenizer:
  method: add_tokens
  vocab_size: 32000  # of the SentencePiece model; the pieces that the base lacks are added
  character_coverage: 0.995
training:
  stages: []
