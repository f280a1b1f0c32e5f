# Each sentence is translated with the one before it in view. The tables have the columns document, source and target.
# Get the data, from NTREX, with: python experiments/translator_data.py documents
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
    context: sources # or outputs, for which the references stand in during training
    context_size: 1
  objective:
    lambda_ratio: 0.0 # raise it to add the reward
  optimizer:
    lr: 2e-4
data:
  train: runs/data/documents/train.tsv
  val: runs/data/documents/val.tsv # whole documents; nothing is held out of train
  batch_size: 8
trainer:
  default_root_dir: runs/translators/context
  max_steps: 30
