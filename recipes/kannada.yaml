# Teaches Llama-3.2-1B Kannada. Accept the base's terms on its Hub page, run `hf auth login`, then:
#
#     accelerate launch adapt/train.py recipes/kannada.yaml
#
# To publish and track, add: hub.repo=you/Llama-3.2-1B-Kannada tracking.wandb=your-project
# Precision, micro-batch and gradient checkpointing are chosen for the available GPUs.
name: kannada
language: kan

model:
  base: meta-llama/Llama-3.2-1B

data:
  target:
    - {dataset: wikimedia/wikipedia, config: 20231101.kn}
  # Translations from English teach what the words mean. docs/bilingual.md says where to find more.
  parallel:
    - dataset: google/smol
      config: smoldoc__en_kn
      source: srcs
      target: trgs
      license: CC BY 4.0, SMOL (Caswell et al. 2025)
    - dataset: google/smol
      config: smolsent__en_kn
      source: src
      target: trg
      license: CC BY 4.0, SMOL (Caswell et al. 2025)
    - dataset: Helsinki-NLP/opus-100
      config: en-kn
      license: those of its corpora, OPUS-100 (Zhang et al. 2020) and OPUS (Tiedemann 2012)
    # This has far more pairs, but is for non-commercial use only (CC BY-NC 4.0, Ramesh et al. 2022):
    # - {dataset: ai4bharat/samanantar, config: kn, limit: 20MB}
  # A dictionary adds words that the pairs lack, as V. Krishna's Alar (ODbL) does. Give it as two columns:
  # dictionary: [alar.tsv]
  replay:
    - {dataset: wikimedia/wikipedia, config: 20231101.en, limit: 200MB}
  replay_share: 0.2

tokenizer:
  method: extend
  new_tokens: 16000

training:
  # Sequence length and batch size follow from the budget: 2,048 and 131,072 tokens for 66M or more.
  stages:
    # The new embeddings settle first, so that their early errors do not reach the rest of the model.
    - {train: new_rows, epochs: 0.5}
    # A wide LoRA fits a 16 GB T4 and forgets little. Two more passes are few enough that repeating the text
    # still helps. With 40 GB per device, try: 'training.stages.1={train: all, epochs: 2}'
    - {train: lora, rank: 128, epochs: 2, lr: 1e-4, embedding_lr: 3e-4}
    # The model learns to translate last, at LoRA's default rates. Two epochs show each pair in both directions,
    # among pairs that the run makes from its word tables.
    - {train: lora, data: parallel, rank: 128, epochs: 2}

evaluation:
  held_out_limit: 1MB
