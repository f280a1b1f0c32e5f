# Writes a sentence for a meaning such as [inform [city Bern ] [sky sunny ] ], and keeps its brackets.
# Get the data, made from templates, with: python experiments/translator_data.py trees
model:
  translator:
    name: google-t5/t5-small
  objective:
    lambda_ratio: 0.5
    criterion: SelfCritical
    schedule: { likelihood_steps: 20 } # until the model can write brackets, its samples only run to the length limit
    search: { tree_constraints: true, order_constr: true } # the samples obey the tree too
  optimizer:
    lr: 1e-3
data:
  train: runs/data/trees/train.tsv
  val: runs/data/trees/val.tsv
  batch_size: 8
decoding:
  search: { tree_constraints: true, order_constr: true, max_len_b: 80 }
trainer:
  default_root_dir: runs/translators/trees
  max_steps: 25
