# A first decoder mends a carelessly typed sentence, and a second translates from the source and the first one's states.
# The tables have the columns source, draft and target. Get them with: python experiments/translator_data.py typos
model:
  translator:
    class_path: TwoPass
    init_args:
      name: google-t5/t5-small
      source_prefix: "translate English to German: "
      target_lang: de
  objective:
    lambda_ratio: 0.0 # raise it to add the reward, which sees the translation, and trains both decoders
  optimizer:
    lr: 1e-3
data:
  train: runs/data/typos/train.tsv
  val: runs/data/typos/val.tsv
  batch_size: 16
trainer:
  default_root_dir: runs/translators/two_pass
  max_steps: 150
