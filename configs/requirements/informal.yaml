# Teaches t5-small to say "du", from English sentences alone. Results: docs/explanation/requirement-results.md
# experiments/requirement_evidence.py writes its sentences.
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    requirements:
      - rate: 0.97
        guard:
          class_path: Pattern
          init_args:
            name: du
            when: '(?i)(?<!thank )\byour?\b' # "Vielen Dank" needs no pronoun
            forbid: '\b(Sie|Ihnen|Ihr\w*)\b'
            require: '(?i)\b(du|dich|dir|dein\w*)\b'
      - rate: 0.99
        guard: # an imperative has no "you". Inside a sentence, a capital always means the formal address.
          class_path: Pattern
          init_args: { name: no_sie, forbid: '(?<=[\w,] )(Sie|Ihnen|Ihr\w*)\b' }
      - rate: 0.95
        guard: Omissions
    kl_model: google-t5/t5-base # it knows the verb forms that go with "du", and t5-small often does not
    teacher: { widest_beam: 16 }
    search: { temperature: 0.7 }
  optimizer:
    lr: 8e-4
data:
  train: data/informal/train.en
  val: data/bcontrast/val.en
  max_tokens: 384
decoding:
  max_damage: 30 # the model learns the outputs of t5-base, and every change from its own counts
trainer:
  default_root_dir: runs/requirements/informal
  max_steps: 110
  val_check_interval: 110
