# Simultaneous translation: the model writes its first token after reading three, and then one for each that it reads.
# First: python train.py fit --config configs/multi30k/likelihood.yaml
model:
  translator:
    name: runs/multi30k/likelihood/model
    wait_k: 3 # the saved model remembers it, and translate --wait_k takes another
  objective:
    lambda_ratio: 0.0 # a model that has never waited needs likelihood steps first; then raise this
  optimizer:
    lr: 1e-3
data:
  train: [data/multi30k/train.en, data/multi30k/train.de]
  val: [data/multi30k/val.en, data/multi30k/val.de] # val/lag is the average lagging
  batch_size: 16
trainer:
  default_root_dir: runs/translators/wait_k
  max_steps: 100
