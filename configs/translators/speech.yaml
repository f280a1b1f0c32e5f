# Minimum-word-error training of Whisper. A manifest has the columns audio and target. Needs: pip install '.[speech]'
# Get the data, spoken by espeak-ng, with: python experiments/translator_data.py speech
model:
  translator:
    name: openai/whisper-tiny
    source_lang: en # for speech translation, name the spoken language here, and add target_lang: en
    freeze: [encoder] # it hears 30 seconds for every recording, which makes its gradient the dearest part
  objective:
    lambda_ratio: 1.0 # the reward alone; below 1, cross-entropy joins in
    criterion: GroupNormalized
    max_decoding_len: 40
    rewards:
      - class_path: WER # negated, so that higher is better
  optimizer:
    lr: 5e-5
data:
  train: runs/data/speech/train.tsv
  val: runs/data/speech/val.tsv
  batch_size: 8
  eval_batch_size: 16
decoding:
  search: { max_len_b: 60 }
  metrics: [WER, CER]
best:
  monitor: val/wer
trainer:
  default_root_dir: runs/translators/speech
  max_steps: 30
