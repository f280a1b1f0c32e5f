# Teaches t5-small to make curt support replies polite, from 120 pairs and 2,200 labelled replies.
# Options: seqrl fit --help, or --model.objective.help, or --model.objective.rewards.help Classifier
model:
  translator: { name: google-t5/t5-small }
  objective:
    rewards:
      - class_path: Classifier
        init_args:
          labels: seqrl/data/sample/polite/labelled.tsv
          label: polite
          pretraining_steps: 30 # masked pretraining on those replies. It is optional
          fitting_steps: 100 # fewer than the default, like max_steps, to be quick on a CPU
    keep: { class_path: BLEU, init_args: { compare_with: source } }
data:
  train: seqrl/data/sample/polite/unpaired.txt
  parallel: seqrl/data/sample/polite/pairs.tsv
  val: seqrl/data/sample/polite/val.tsv
  test: seqrl/data/sample/polite/test.tsv
decoding:
  search: { max_len_b: 40 } # the untuned model goes on and on
trainer:
  default_root_dir: runs/polite
  max_steps: 90
