# A unigram tokenizer for Garhwali in Devanagari, mixed with English. It loads with AutoTokenizer and,
# as tokenizer.model, with sentencepiece.
#
#   adapt run recipes/garhwali.yaml 'data.target=[garhwali/, english/]' hub.repo=YOU/garhwali-tokenizer
name: garhwali
language: [gbm, eng]
data:
  target: [garhwali/, english/]  # your own text; English goes here too, so that it gets pieces
tokenizer:
  method: unigram
  vocab_size: 128000  # a small corpus stops below this, and the run says so
  byte_fallback: true
  normalizer: nmt_nfkc  # lossy: the run counts the held-out texts that it changes
  pre_tokenizer: script  # no piece mixes Devanagari with Latin letters or digits
  max_piece_length: 20
  special_tokens: [pad: <pad>, unk: <unk>, bos: <s>, eos: </s>]  # ids 0 to 3
hub:
  private: false  # anyone sees the card, and only those you approve get the files
  gated: manual
  gate:
    heading: Ask for access to the Garhwali tokenizer
    prompt: Tell us who you are and what you will use it for. We answer each request ourselves.
    fields:
      Affiliation: text
      Intended use: text
      I will credit the makers of this tokenizer: checkbox
    button: Send request
