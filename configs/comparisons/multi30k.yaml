# Multi30k with likelihood_steps auto, and no other tuning. Run it with experiments/sweeps.py.
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    schedule: { likelihood_steps: auto }
data:
  train: [data/multi30k/train.en, data/multi30k/train.de]
  val_size: 200
  test: [data/multi30k/test2016.en, data/multi30k/test2016.de]
trainer:
  max_steps: 100
