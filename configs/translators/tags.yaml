# Translates into lower case, and gives each token a tag that says whether its word is capitalised.
# The tables have the columns source, target and tags. Get them with: python experiments/translator_data.py tags
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
    tags: [U, L] # all that the column may hold: one for each token, or one for each word
  objective:
    lambda_ratio: 0.0 # raise it to add the reward, which sees the text, and not the tags
  optimizer:
    lr: 2e-3
data:
  train: runs/data/tags/train.tsv
  val: runs/data/tags/val.tsv
  batch_size: 16
trainer:
  default_root_dir: runs/translators/tags
  max_steps: 60
