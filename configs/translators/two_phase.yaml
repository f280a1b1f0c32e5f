# English speech to German text: seqrl translate --config configs/translators/two_phase.yaml --input manifest.tsv
# Train each model on its own, as in speech.yaml and ../multi30k/likelihood.yaml, and name their runs here.
first:
  model: openai/whisper-tiny
  source_lang: en
  search: { beam_size: 4, max_len_b: 60 } # that many transcripts compete in the second beam
model: google-t5/t5-small
source_prefix: "translate English to German: "
search: { beam_size: 4 }
batch_size: 16
