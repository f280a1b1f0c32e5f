# Adapts an OPUS-MT model to your own pairs, with both losses.
# Tested on a tiny random Marian model. The real weights have not been run, so the settings are a start, and not tuned.
model:
  translator:
    name: Helsinki-NLP/opus-mt-en-de
    target_lang: de # a model with several targets takes its tag, such as >>deu<<, from this
  objective:
    schedule: { likelihood_steps: auto }
    lambda_ratio: 0.5
    criterion: LeaveOneOut
    rl_k: 8
    rewards: [BLEU, ChrF]
  optimizer:
    lr: 2e-5
data:
  train: [train.en, train.de] # or one TSV, CSV, JSON Lines or TMX file. Without val, a part of it is held out.
  batch_size: 16
trainer:
  default_root_dir: runs/opus_mt
  max_epochs: 1
