# French software labels: spacing by substitution, infinitives, a length, and a glossary, which is model-written.
# First: python experiments/download_catalogues.py --language fr
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to French: "
    target_lang: fr
  objective:
    requirements:
      - rate: 1
        guard:
          class_path: Substitution
          init_args: { name: spacing, find: '(?<=[^\s?!:;]) ?([?!:;])(?=\s|$)', replace: '\u00a0\1' }
      - rate: 0.95
        guard:
          class_path: Pattern
          init_args:
            name: infinitive
            when: '^(Add|Choose|Close|Copy|Create|Delete|Move|Open|Remove|Save|Select|Show)\b'
            forbid: '^\w+ez\b'
      - rate: 0.8
        guard:
          class_path: Length
          init_args: { max_ratio: 1.6, ignore_up_to: 10 }
      - rate: 0.9
        guard:
          class_path: Terms
          init_args: { glossary: configs/requirements/labels-glossary.tsv, inflected: true }
data:
  train: data/software-fr/train
  val: data/software-fr/val/[em]*.po
  max_tokens: 400
trainer:
  default_root_dir: runs/requirements/labels
  max_steps: 60
  val_check_interval: 60
