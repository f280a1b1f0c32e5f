# Trains a summariser on cross-entropy and ROUGE-L.
# Tested on a tiny random BART model. The real weights have been run for two steps only, so the settings are not tuned.
model:
  translator:
    name: facebook/bart-large-cnn # a longer article than its 1,024 tokens is left out of training, and refused in val
    gradient_checkpointing: true
  objective:
    schedule: { likelihood_steps: auto }
    lambda_ratio: 0.5
    criterion: LeaveOneOut
    rl_k: 4
    max_decoding_len: 128 # by default it would follow the article's length
    rewards: [RougeL]
  optimizer:
    lr: 1e-5
data:
  train: train.jsonl # without val, a part of it is held out
  columns: { source: article, target: summary }
  batch_size: 2
  eval_batch_size: 8
decoding:
  search: { beam_size: 4, max_len_b: 128, no_repeat_ngram_size: 3 } # the model's stored settings are not used
  metrics: [RougeL]
best:
  monitor: val/rouge_l
trainer:
  default_root_dir: runs/summarization
  max_epochs: 1
  accumulate_grad_batches: 8
