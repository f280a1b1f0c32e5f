"""The MLM collator in transformers' Trainer, which needs accelerate."""

from transformers import AutoModelForMaskedLM, AutoTokenizer, Trainer, TrainingArguments

from seqrl.data import MLMCollator, read_corpus

NAME = "distilbert/distilbert-base-uncased"

tokenizer = AutoTokenizer.from_pretrained(NAME)
trainer = Trainer(
    AutoModelForMaskedLM.from_pretrained(NAME),
    TrainingArguments("runs/mlm", max_steps=4, save_strategy="no", dataloader_pin_memory=False),
    data_collator=MLMCollator(tokenizer, mlm_probability=0.15),
    train_dataset=[tokenizer(example.source, truncation=True) for example in read_corpus("train.tsv")],
)
print(trainer.train().training_loss)
