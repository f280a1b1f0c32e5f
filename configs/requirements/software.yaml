# Teaches t5-small to translate software strings that fit their space and follow a glossary, which is model-written.
# First: python experiments/download_catalogues.py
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
          init_args: { max_ratio: 1.4, ignore_up_to: 10 }
      - rate: 0.75 # a margin, as the training programs meet the first limit more easily than others do
        guard:
          class_path: Length
          init_args: { name: margin, max_ratio: 1.25, ignore_up_to: 10 }
      - rate: 0.9
        guard:
          class_path: Terms
          init_args: { glossary: configs/requirements/software-glossary.tsv, compounds: true, inflected: true }
    schedule: { likelihood_steps: auto, likelihood_share: 0.9 }
    lambda_ratio: 1 # a quarter of the references are too long
    rl_k: 4
    rewards: [ChrF]
data:
  train: data/software/train
  val: data/software/val/[em]*.po # without grep's pages of --help, which are slow
  max_tokens: 600
trainer:
  default_root_dir: runs/requirements/software
  max_steps: 200
  val_check_interval: 200
