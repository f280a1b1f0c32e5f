# The rows of docs/results.md. Each continues from the model of configs/multi30k/likelihood.yaml.
# A row's keys are those of model.objective, but for `lr`, `batch_size` and `averaging`, and replace those in `shared`.
shared: { lambda_ratio: 1.0, rl_k: 4, lr: 2.0e-4, batch_size: 16 }

screen:
  likelihood: { control: likelihood, batch_size: 32 }
  leave-one-out: { criterion: LeaveOneOut }
  risk-beam: { criterion: Risk, search: { sampling: false, temperature: 1.0 } }
  self-critical: { criterion: SelfCritical }
  group-normalized: { criterion: GroupNormalized }
  best-of-k: { criterion: BestOfK }
  risk: { criterion: Risk }
  sequence-nll: { criterion: SequenceNLL }
  softmax-margin: { criterion: SoftmaxMargin }
  max-margin: { criterion: MaxMargin }
  multi-margin: { criterion: MultiMargin }
  preference: { criterion: Preference }
  moving-average: { criterion: MovingAverage }
  no-baseline: { criterion: NoBaseline }

variants:
  likelihood: { control: likelihood, batch_size: 32 }
  mixed-rewards: &mixed { criterion: LeaveOneOut, lr: 1.0e-4, rewards: [BLEU, ChrF] }
  lambda-0.5: { <<: *mixed, lambda_ratio: 0.5, lr: 2.0e-4 }
  corpus-bleu: { <<: *mixed, rewards: [CorpusBLEU] }
  8-samples: { <<: *mixed, rl_k: 8, batch_size: 8 }
  temperature-0.4: { <<: *mixed, search: { temperature: 0.4 } }
  averaged: { <<: *mixed, lr: 3.0e-4, averaging: 0.95 }
  likelihood-5e-4: { control: likelihood, batch_size: 32, lr: 5.0e-4 }

# At the full length. The one whose first seed does better on val is the control of `seeds`.
controls:
  likelihood-2e-4: { control: likelihood, batch_size: 32 }
  likelihood-1e-4: { control: likelihood, batch_size: 32, lr: 1.0e-4 }

# Beside configs/multi30k/best.yaml, whose settings these share.
seeds:
  self-critical: &best { <<: *mixed, rl_k: 8, batch_size: 8, criterion: SelfCritical }
  moving-average: { <<: *best, criterion: MovingAverage }
  shuffled: { <<: *best, criterion: LeaveOneOut, control: shuffled }
  kl-0.02: { <<: *best, criterion: LeaveOneOut, kl_weight: 0.02 }
  bleu-alone: { <<: *best, criterion: LeaveOneOut, rewards: [BLEU] }
