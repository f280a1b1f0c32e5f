# The job of velo.yaml in French, where "bécane" replaces "vélo". It serves the ablation.
# Results: docs/explanation/requirement-results.md. experiments/requirement_evidence.py writes its sentences.
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to French: "
  objective:
    requirements:
      - rate: 0.9
        guard:
          class_path: Pattern
          init_args: { name: becane, when: '(?i)\bbikes?\b', require: '\bbécanes?\b', forbid: '(?i)v[ée]lo|bicyclette|bike' }
data:
  train: data/velo/train.en
  val: data/velo/val.en
trainer:
  default_root_dir: runs/requirements/becane
  max_steps: 40
