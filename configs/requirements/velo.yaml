# The guide's job: one word for another, from English alone, with every setting left to fit.
# Results: docs/explanation/requirement-results.md. experiments/requirement_evidence.py writes its sentences.
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
  objective:
    requirements:
      - rate: 0.9
        guard:
          class_path: Pattern
          init_args: { name: velo, when: '(?i)\bbikes?\b', require: '\b(Velo|Velos)\b', forbid: '(?i)fahrr[aä]d|bike' }
data:
  train: data/velo/train.en
  val: data/velo/val.en
trainer:
  default_root_dir: runs/requirements/velo
  max_steps: 40
