# Fine-tunes t5-small, and then rewards it with BLEU. Results: docs/explanation/when-it-helps.md
# Get the data with: python experiments/download_data.py multi30k
model:
  translator:
    name: google-t5/t5-small
    target_lang: de
  objective:
    rewards: [BLEU]
    schedule: { likelihood_steps: auto, likelihood_share: 0.8 }
  optimizer:
    lr: 1e-3
data:
  train: [data/multi30k/train.en, data/multi30k/train.de]
  val_size: 200
  test: [data/multi30k/test2016.en, data/multi30k/test2016.de]
  batch_size: 24
trainer:
  default_root_dir: runs/multi30k/bleu
  max_steps: 100
  val_check_interval: 100
