# Teaches t5-small the house style of a bike-sharing app, and one new rule that every reference breaks.
# Options: seqrl fit --help, or --model.objective.help, or --model.translator.help AutoTranslator
model:
  translator:
    name: google-t5/t5-small
    source_prefix: "translate English to German: "
    target_lang: de
  objective:
    requirements:
      - rate: 0.9 # of the sentences to which the guard applies
        guard: # the references write "2,50 Euro", and the app now wants "2,50 €"
          class_path: Pattern
          init_args: { name: euro_sign, when: '\beuros?\b', forbid: '\bEuro\b', require: € }
    schedule:
      likelihood_steps: auto # cross-entropy first, and then the rewards too: BLEU, unless you name others
      likelihood_share: 0.99 # this rule needs few samples. Lower it for a reward of your own
data:
  train: seqrl/data/sample/train.tsv
  val: seqrl/data/sample/val.tsv
trainer:
  default_root_dir: runs/quickstart
  max_steps: 150
  val_check_interval: 150
