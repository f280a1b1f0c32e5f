# Teaches t5-small the house style of a bike-sharing app, with both losses, BLEU and an evaluator model.
# Options: seqrl fit --help, or --model.objective.help, or --model.translator.help AutoTranslator
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    lambda_ratio: 0.5 # 0 is cross-entropy alone, 1 is the reward alone
    rl_k: 4 # samples for each source
    criterion: SelfCritical # a sample has to beat the greedy output; the default is LeaveOneOut
    rewards:
      - class_path: BLEU
        init_args: { weight: 0.7 }
      - class_path: EmbeddingSimilarity
        init_args:
          model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
          compare_with: reference
          weight: 0.3
  optimizer:
    lr: 1.5e-3
data:
  train: seqrl/data/sample/train.tsv
  val: seqrl/data/sample/val.tsv
  batch_size: 16
trainer:
  default_root_dir: runs/quickstart
  max_steps: 39 # one epoch
  val_check_interval: 13
