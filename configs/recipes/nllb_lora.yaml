# Adapts NLLB through LoRA. The run's model/ has the adapters merged. Needs: pip install '.[lora]'
# Tested on a tiny random NLLB model. The real weights have not been run, so the settings are a start, and not tuned.
model:
  translator:
    name: facebook/nllb-200-distilled-600M
    source_lang: eng_Latn
    target_lang: deu_Latn
    lora: { rank: 16 }
    gradient_checkpointing: true # turn it off for speed, if memory allows
  objective:
    schedule: { likelihood_steps: auto }
    lambda_ratio: 0.5
    criterion: LeaveOneOut
    rl_k: 4
    rewards: [ChrFPlusPlus] # it needs no tokenizer for any of the 200 languages
  optimizer:
    lr: 2e-4 # adapters need a higher rate than the whole model
data:
  train: [train.en, train.de] # or one TSV, CSV, JSON Lines or TMX file. Without val, a part of it is held out.
  batch_size: 8
best:
  monitor: val/chrf
trainer:
  default_root_dir: runs/nllb_lora
  max_epochs: 1
  accumulate_grad_batches: 2
  # precision: bf16-mixed # on a GPU, or a CPU with bf16
