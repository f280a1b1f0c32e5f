# A reward that invites hacking, to show the alarm: a copy of the source is closer to the source than any translation.
# Get the data with: python experiments/download_data.py multi30k
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    lambda_ratio: 1.0
    criterion: GroupNormalized
    search:
      temperature: 1.0
    rewards:
      - class_path: EmbeddingSimilarity
        init_args: { model: sentence-transformers/all-MiniLM-L6-v2, compare_with: source }
  optimizer:
    lr: 5e-4
data:
  train: data/multi30k/train.en
  val: [data/multi30k/val.en, data/multi30k/val.de]
  batch_size: 8
alarm:
  stop: true # also for a falling chrF, and not only for copying
trainer:
  default_root_dir: runs/multi30k/hacked
  max_steps: 60
  val_check_interval: 5
  limit_val_batches: 1
