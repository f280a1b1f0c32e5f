# Teaches a chat model to translate French captions, and to write "person" for a man or a woman, which no reference does.
# Results: docs/explanation/language-model-results.md. First: python experiments/download_data.py multi30k
model:
  translator:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    system_prompt: You translate French into English.
    prompt: "Translate into English: {source}"
  objective:
    requirements:
      - rate: 0.95
        guard:
          class_path: Pattern
          init_args: { name: neutral, when: '(?i)\b(homme|femme)\b', forbid: '(?i)\b(man|woman)\b', require: '(?i)\bperson' }
    schedule: { likelihood_steps: auto, likelihood_share: 0.98 }
    # So many varied captions teach the word, and where it does not belong, without this help.
    teacher: { emphasis: 0 }
    anchor: { counterexamples: 0 }
    max_decoding_len: 48 # by default it would follow the length of the whole prompt
    rewards: [ChrF]
  optimizer:
    lr: 3e-4
data:
  train: [data/multi30k/train.fr, data/multi30k/train.en]
  val_size: 64
  batch_size: 8
decoding:
  search: { max_len_b: 48 }
trainer:
  default_root_dir: runs/requirements/chat
  max_steps: 60
  val_check_interval: 60
