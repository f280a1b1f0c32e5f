# Teaches t5-small to translate software strings that fit their space and follow a glossary, which is model-written.
# Its settings are not tuned, and it has no measured result.
# First: python experiments/download_catalogues.py
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
    add_tokens: [Ä, Ö] # which t5-small cannot write
  objective:
    requirements:
      - rate: 0.9
        guard:
          class_path: Length
          init_args: { max_ratio: 1.4, ignore_up_to: 10 }
      - rate: 0.9
        guard:
          class_path: Terms
          init_args: { glossary: configs/requirements/software-glossary.tsv, compounds: true, inflected: true }
    schedule: { likelihood_steps: auto, likelihood_share: 0.9 }
    rewards: [ChrF]
data:
  train: data/software/train
  val: data/software/val
  max_tokens: 600
trainer:
  default_root_dir: runs/requirements/software
  max_steps: 400
  val_check_interval: 400
