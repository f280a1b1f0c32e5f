#!/bin/sh
# Adapts t5-small to two line-aligned files:  sh own_files.sh train.en train.de
# Any further options go to the first fit, and replace those here.
set -eu
sources=$1 references=$2
shift 2

# A twentieth of the pairs is held out for validation.
seqrl fit --model.translator.name google-t5/t5-small \
    --model.translator.source_prefix "translate English to German: " \
    --data.train "[$sources, $references]" \
    --trainer.default_root_dir runs/mine --trainer.max_steps 10 "$@"

# A run's config.yaml holds all its options. This also goes on after Ctrl-C or a crash.
seqrl fit --config runs/mine/config.yaml --ckpt_path last --trainer.max_steps 20

# fit has written runs/mine/report.html. This makes it again, also while a run is training.
seqrl report runs/mine

head -n 3 "$sources" | seqrl translate --model runs/mine
