"""The mixed loss in a plain torch loop."""

import torch
from torch.utils.data import DataLoader

from seqrl.data import read_corpus
from seqrl.models import AutoTranslator
from seqrl.objective import Objective
from seqrl.rewards import BLEU, ChrF

translator = AutoTranslator("google-t5/t5-small", source_prefix="translate English to German: ")
objective = Objective([BLEU(), ChrF()], lambda_ratio=0.5, rl_k=4)
optimizer = torch.optim.AdamW(translator.parameters(), lr=1e-4)

for batch in DataLoader(read_corpus("train.tsv")[:12], batch_size=4, shuffle=True, collate_fn=translator.collate):
    outcome = objective(translator, batch.to(translator.device))
    outcome.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {outcome.metrics['loss']:.3f}, reward {outcome.metrics['sample_reward']:.3f}")

translator.save("runs/loop/model")
