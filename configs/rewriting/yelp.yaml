# Rewrites a review's sentence to the other sentiment. First: python experiments/download_data.py yelp
model:
  translator: { name: google-t5/t5-small }
  objective:
    rewards:
      - { class_path: Classifier, init_args: { labels: data/yelp/labelled.jsonl } }
    keep: { class_path: BLEU, init_args: { compare_with: source } }
data: { train: data/yelp/unpaired.jsonl, parallel: data/yelp/pairs.jsonl, val: data/yelp/val.jsonl }
trainer: { default_root_dir: runs/yelp }
