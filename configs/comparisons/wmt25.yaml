# The WMT25 pairs with likelihood_steps auto, and no other tuning. Run it with experiments/sweeps.py.
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    schedule: { likelihood_steps: auto }
data:
  train: [data/wmt25-terms/train.en, data/wmt25-terms/train.de]
  val: [data/wmt25-terms/val.en, data/wmt25-terms/val.de]
  test: [data/wmt25-terms/test.en, data/wmt25-terms/test.de]
trainer:
  max_steps: 100
