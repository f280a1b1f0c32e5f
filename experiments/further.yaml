# The sweeps that go on from a fine-tuned model. sweeps.py makes a config of each row, with few or many for SIZE.
base:
  model:
    translator: { name: runs/multi30k/SIZE_pairs/model }
    objective: { lambda_ratio: 1.0, rl_k: 8 }
    optimizer: { lr: 1.0e-4 }
  data:
    train: &pairs [data/multi30k/SIZE-pairs.en, data/multi30k/SIZE-pairs.de]
    val: [data/multi30k/val.en, data/multi30k/val.de]
    test:
      - { name: test2016, files: [data/multi30k/test2016.en, data/multi30k/test2016.de] }
      - { name: ntrex, files: [data/ntrex/first-500.en, data/ntrex/first-500.de] }
    batch_size: 8
  trainer: { check_val_every_n_epoch: 1000 } # only the last model is scored
  report: false

# The steps are relative. They give all rows about the same time, and the controls get that of the slowest.
variants:
  bleu:
    trainer: { max_steps: 1.0 }
  evaluator-and-bleu:
    model:
      objective:
        rewards:
          - class_path: BLEU
          - class_path: CrossEncoder
            init_args: { model: runs/evaluator/errors_en_de, dtype: DTYPE, weight: 0.5 }
    trainer: { max_steps: 0.82 }
  evaluator-on-sources:
    model:
      objective:
        rewards:
          - class_path: Guarded
            init_args:
              reward: { class_path: CrossEncoder, init_args: { model: runs/evaluator/errors_en_de, dtype: DTYPE } }
    data: &sources { train: data/multi30k/beside-SIZE.en }
    trainer: { max_steps: 0.82 }
  consensus-on-sources:
    model:
      objective:
        rewards: [{ class_path: Consensus }]
    data: *sources
    trainer: { max_steps: 0.95 }

controls:
  pairs:
    data: { batch_size: 32 }
  self-training: # its labels cost it no time
    model: { optimizer: { lr: 3.0e-4 } }
    data:
      train:
        - { name: pairs, files: *pairs }
        - { name: own, files: [runs/sweeps/labels-SIZE/sources.en, runs/sweeps/labels-SIZE/outputs.de] }
      batch_size: 32
