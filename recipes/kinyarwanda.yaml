# A small GPT for Kinyarwanda, from random weights, with a tokenizer of its own.
#
#   accelerate launch adapt/train.py recipes/kinyarwanda.yaml 'data.target=[crawl/]'
name: kinyarwanda
language: kin

model:
  scratch: {model_type: gpt2, n_layer: 4, n_head: 4, n_embd: 256, n_positions: 256}

data:
  target: [../data/kinyarwanda/]
  # English and French pages share the script, so words tell them apart. Both lists are model-written:
  # have a speaker look at them, and at the examples in corpus/statistics.json.
  stop_words: [
    na, n, ni, mu, ku, muri, kuri, ko, ngo, no, nka, nk, ya, wa, za, ba, cya, rya, bya, rwa, ka, bwa, kwa,
    y, w, z, b, cy, ry, by, rw, k, bw, kw, yo, wo, zo, bo, cyo, ryo, byo, rwo, bwo, ho, iyo, uyu, uwo, iki,
    icyo, ibi, ibyo, iyi, izi, aba, abo, ubu, ubwo, uko, aho, ari, iri, uri, bari, yari, hari, ariko, kandi,
    cyangwa, kuko, niba, naho, ndetse, rero, nta, buri, cyane, gusa, kugira, kuba, nyuma, mbere, bose, byose,
  ]
  foreign_words: [
    the, of, and, to, in, is, are, was, were, been, that, this, it, for, with, on, at, from, have, has,
    had, not, but, or, they, he, she, you, his, her, their, which, will, would, can, there,
    le, la, les, de, des, du, un, une, et, est, sont, que, qui, dans, pour, sur, avec, pas, au, aux, ce,
    cette, il, elle, ils, nous, vous, par, en, ont, été,
  ]

tokenizer:
  method: bpe
  vocab_size: 8000
  pre_tokenizer: byte_level

training:
  sequence_length: 256
  stages:
    - {train: all, epochs: 3}
