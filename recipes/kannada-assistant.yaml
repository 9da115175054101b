# SmolLM2-135M-Instruct learns to reply in Kannada on a CPU, with no conversations given. docs/assistant.md
# shows the steps to `ollama run`. Give it a few megabytes of your text, and your translations:
#
#     adapt run recipes/kannada-assistant.yaml 'data.target=[kannada/]' 'data.replay=[english/]' \
#         'data.parallel=[pairs.tsv]' 'data.dictionary=[words.tsv]'
name: kannada-assistant
language: kan

model:
  base: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  target: [quickstart/kannada]
  parallel: [quickstart/sentences.tsv]
  dictionary: [quickstart/dictionary.tsv]
  replay: [quickstart/english.txt]
  synthetic_chat: {tokens: 60k}

training:
  sequence_length: 256
  batch_tokens: 512
  stages:  # With so few steps, the learning rate must be high.
    - {train: lora, tokens: 50k, lr: 1e-3, embedding_lr: 5e-4}
    - {train: lora, data: chat, epochs: 1, lr: 1e-3, embedding_lr: 1e-4}
