# Teaches t5-small the German of Multi30k's captions, with no pairs. Its own translations say what to preserve. First:
#   python experiments/download_data.py multi30k
#   seqrl translate --model google-t5/t5-small --source_prefix "translate English to German: " \
#     --search.beam_size 1 --input data/multi30k/unpaired.en --output data/multi30k/untuned.de
model:
  translator: { name: google-t5/t5-small, source_prefix: "translate English to German: " }
  objective:
    rewards:
      - { class_path: Wording, init_args: { texts: data/multi30k/unpaired.de } }
    keep: { class_path: ChrF }
    lambda_ratio: 1 # the model's own translations teach it nothing
    schedule: { likelihood_steps: 0 }
  optimizer: { init_args: { lr: 3e-4 } }
data:
  train: [data/multi30k/unpaired.en, data/multi30k/untuned.de]
  val: [data/multi30k/first-200.en, data/multi30k/first-200.de]
trainer: { default_root_dir: runs/multi30k }
