# The settings of the sequence loss that did best on val. They continue from a model that likelihood has adapted.
# First: python train.py fit --config configs/multi30k/likelihood.yaml
seed_everything: 2 # with 1 it would get the very batches that the model has seen
model:
  translator:
    name: runs/multi30k/likelihood/model
  objective:
    lambda_ratio: 1.0
    criterion: LeaveOneOut
    rl_k: 8
    rewards: [BLEU, ChrF]
  optimizer:
    lr: 1e-4
data:
  train: [data/multi30k/train.en, data/multi30k/train.de]
  val: [data/multi30k/val.en, data/multi30k/val.de]
  test: [data/multi30k/test2016.en, data/multi30k/test2016.de] # while tuning, pass --data.test null
  batch_size: 8
trainer:
  default_root_dir: runs/multi30k/best
  max_steps: 240
