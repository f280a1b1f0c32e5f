# Simplifies a sentence of Wikipedia. First: python experiments/download_data.py asset
model:
  translator: { name: google-t5/t5-small }
  objective:
    rewards:
      - { class_path: Classifier, init_args: { labels: data/asset/labelled.jsonl, label: simple } }
    keep: { class_path: BLEU, init_args: { compare_with: source } }
data: { train: data/asset/unpaired.jsonl, parallel: data/asset/pairs.jsonl, val: data/asset/val.jsonl }
trainer: { default_root_dir: runs/asset }
