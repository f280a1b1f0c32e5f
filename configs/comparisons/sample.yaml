# The sample corpus with likelihood_steps auto, and no other tuning. Run it with experiments/sweeps.py.
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    schedule: { likelihood_steps: auto }
data:
  train: seqrl/data/sample/train.tsv
  val: seqrl/data/sample/val.tsv
  test: seqrl/data/sample/test.tsv
trainer:
  max_steps: 100
