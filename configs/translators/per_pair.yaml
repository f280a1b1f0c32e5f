# A model for each language pair, in one run. Get the data with: python experiments/download_data.py multi30k
model:
  translator:
    class_path: PerPair
    init_args:
      translators: # they may differ in architecture and vocabulary, as OPUS-MT's models do
        - class_path: AutoTranslator
          init_args:
            { name: google-t5/t5-small, source_prefix: "translate English to German: ", source_lang: en, target_lang: de }
        - class_path: AutoTranslator
          init_args:
            { name: google-t5/t5-small, source_prefix: "translate English to French: ", source_lang: en, target_lang: fr }
  objective:
    lambda_ratio: 0.0 # raise it to add the reward
  optimizer:
    lr: 1e-3
data:
  train: # each batch holds one pair, and updates one model
    - { files: [data/multi30k/train.en, data/multi30k/train.de], target_lang: de }
    - { files: [data/multi30k/train.en, data/multi30k/train.fr], target_lang: fr }
  val:
    - { files: [data/multi30k/val.en, data/multi30k/val.de], target_lang: de, name: de }
    - { files: [data/multi30k/val.en, data/multi30k/val.fr], target_lang: fr, name: fr }
  batch_size: 16
trainer:
  default_root_dir: runs/translators/per_pair
  max_steps: 60
