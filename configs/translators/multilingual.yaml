# One model for German and French, with BLEU for each. Get the data with: python experiments/download_data.py multi30k
# A table may name each sentence's languages, in the columns source_lang and target_lang.
model:
  translator:
    name: google-t5/t5-small
    language_prefixes: # NLLB, M2M100 and mBART need none: they have language tokens
      de: "translate English to German: "
      fr: "translate English to French: "
    target_lang: de # for sentences that name none
  objective:
    lambda_ratio: 0.0 # raise it to add the reward
  optimizer:
    lr: 1e-3
data:
  train:
    - { files: [data/multi30k/train.en, data/multi30k/train.de], target_lang: de }
    - { files: [data/multi30k/train.en, data/multi30k/train.fr], target_lang: fr }
  val:
    - { files: [data/multi30k/val.en, data/multi30k/val.de], target_lang: de, name: de }
    - { files: [data/multi30k/val.en, data/multi30k/val.fr], target_lang: fr, name: fr }
  batch_size: 16
trainer:
  default_root_dir: runs/translators/multilingual
  max_steps: 60
