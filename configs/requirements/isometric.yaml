# Teaches t5-small to keep within 10% of the source's length, as for dubbing. Results: docs/explanation/requirement-results.md
# Training alone does not reach the rate, so fit exits with 3. seqrl translate then searches again for the rest.
# First: python experiments/download_data.py bcontrast
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    requirements:
      - rate: 0.9
        guard:
          class_path: Length
          init_args: { min_ratio: 0.9, max_ratio: 1.1, unit: characters_without_spaces, ignore_up_to: 10 }
    schedule: { likelihood_steps: 40 } # the model then stays close to these weights
    lambda_ratio: 1 # most references are too long, so cross-entropy would work against the rule
    rewards: [ChrF]
    search: { temperature: 0.9, max_len_a: 1.4, max_len_b: 1 }
  optimizer:
    lr: 5e-4
data:
  train: [data/bcontrast/train.en, data/bcontrast/train.de]
  val: [data/bcontrast/val.en, data/bcontrast/val.de]
  max_tokens: 512
trainer:
  default_root_dir: runs/requirements/isometric
  max_steps: 90
  val_check_interval: 90
