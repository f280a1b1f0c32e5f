# Teaches t5-small to say "tu", from English sentences alone. It serves the ablation.
# Results: docs/explanation/requirement-results.md. First: python experiments/download_data.py bcontrast
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to French: "
    target_lang: fr
  objective:
    requirements:
      - rate: 0.9
        guard:
          class_path: Pattern
          init_args:
            name: tu
            when: '(?i)(?<!thank )\byour?\b'
            forbid: '(?i)\b(vous|votre|vos)\b'
            require: '(?i)\b(tu|te|toi|ton|ta|tes)\b'
data:
  train: data/bcontrast/train.en
  val: data/bcontrast/val.en
trainer:
  default_root_dir: runs/requirements/tu
  max_steps: 60
