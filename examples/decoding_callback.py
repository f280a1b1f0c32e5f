"""Logs BLEU and chrF from a LightningModule that knows nothing of seqrl."""

import pytorch_lightning as pl  # or lightning.pytorch
import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from seqrl.data import read_corpus
from seqrl.lightning import DecodingCallback
from seqrl.models import HFTranslator

PREFIX = "translate English to German: "


class Mine(pl.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.model = AutoModelForSeq2SeqLM.from_pretrained(name).train()
        self.tokenizer = AutoTokenizer.from_pretrained(name)

    def training_step(self, pair):
        batch = self.tokenizer(PREFIX + pair[0], text_target=pair[1], return_tensors="pt")
        return self.model(**batch.to(self.device)).loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


module = Mine("google-t5/t5-small")
decoding = DecodingCallback(
    read_corpus("val.tsv")[:16],
    HFTranslator(module.model, module.tokenizer, source_prefix=PREFIX),
    every_n_steps=2,  # without it, at each validation
)
pairs = [(example.source, example.references[0]) for example in read_corpus("train.tsv")]
trainer = pl.Trainer(devices=1, max_steps=4, default_root_dir="runs/callback", callbacks=[decoding])
trainer.fit(module, DataLoader(pairs, batch_size=None))
print(decoding.latest["val"].metrics)
