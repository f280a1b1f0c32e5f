# Trains t5-small on Multi30k English-German by cross-entropy alone. ../translators/wait_k.yaml continues from its model.
# Get the data with: python experiments/download_data.py multi30k
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    lambda_ratio: 0.0
  optimizer:
    lr: 1e-3
data:
  train: [data/multi30k/train.en, data/multi30k/train.de]
  val: [data/multi30k/val.en, data/multi30k/val.de]
  batch_size: 32
trainer:
  default_root_dir: runs/multi30k/likelihood
  max_steps: 320
