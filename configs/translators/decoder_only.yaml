# Trains a chat model to translate, with both losses. Get the data with: python experiments/download_data.py multi30k
model:
  translator:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    prompt: "Translate into German: {source}" # the user's turn; without a chat template, the whole prompt
    target_lang: de
  objective:
    schedule: { likelihood_steps: auto }
    lambda_ratio: 0.5
    criterion: LeaveOneOut
    max_decoding_len: 48 # by default it would follow the length of the whole prompt
    rewards:
      - class_path: ChrF
  optimizer:
    lr: 1e-4
data:
  train: [data/multi30k/train.en, data/multi30k/train.de]
  val: [data/multi30k/val.en, data/multi30k/val.de]
  batch_size: 4
decoding:
  search: { max_len_b: 64 }
trainer:
  default_root_dir: runs/translators/decoder_only
  max_steps: 20
  limit_val_batches: 1
