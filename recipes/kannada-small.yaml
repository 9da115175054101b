# SmolLM2-135M learns some Kannada on a CPU, in minutes. Give it a few megabytes of your text:
#
#     accelerate launch --cpu adapt/train.py recipes/kannada-small.yaml 'data.target=[kannada/]' 'data.replay=[english/]'
#
# To teach it what the words mean, add: 'data.parallel=[pairs.tsv]' 'data.dictionary=[words.tsv]'
name: kannada-small
language: kan

model:
  base: HuggingFaceTB/SmolLM2-135M

data:
  target: [quickstart/kannada]
  replay: [quickstart/english.txt]

tokenizer:
  new_tokens: 4000

training:
  tokens: 100k
