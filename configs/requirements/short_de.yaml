# Keeps German nearly as short as its English, from English alone. No target can show that, so samples teach it.
# Results: docs/explanation/requirement-results.md. First: python experiments/download_data.py bcontrast
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    requirements:
      - rate: 0.8
        guard:
          class_path: Length
          init_args: { max_ratio: 1.2, ignore_up_to: 10 }
data:
  train: data/bcontrast/train.en
  val: data/bcontrast/val.en
trainer:
  default_root_dir: runs/requirements/short_de
  max_steps: 60
