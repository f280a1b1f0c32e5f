# Teaches t5-small a glossary, and when each term applies. Results: docs/explanation/requirement-results.md
# First: python experiments/download_data.py wmt25-terms
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    requirements:
      - rate: 0.8
        guard:
          class_path: Terms
          init_args: { glossary: data/wmt25-terms/glossary.tsv, compounds: true, inflected: true }
    schedule: { likelihood_steps: 175 } # the references have the terms, and these steps cost a quarter of the others
    rl_k: 4
  optimizer:
    lr: 1.2e-3
data:
  train: [data/wmt25-terms/train.en, data/wmt25-terms/train.de]
  val: [data/wmt25-terms/val.en, data/wmt25-terms/val.de]
  max_tokens: 400
trainer:
  default_root_dir: runs/requirements/glossary
  max_steps: 180
  val_check_interval: 180
