"""The objective's terms, one sentence at a time through the model's own forward pass."""

import torch
from torch.nn import functional as F


def logits(model, batch, source, output):
    """[len(output), V] the logits from which each token of `output` is predicted."""
    tokens, prompt = batch.source.tokens[source, : batch.source.lengths[source]], batch.prompt[source].tolist()
    if not model.config.is_encoder_decoder:
        return model(tokens.new_tensor([[*tokens.tolist(), *output[:-1]]])).logits[0, len(tokens) - 1 :].float()
    inputs = tokens.new_tensor([[*prompt, *output[:-1]]])
    heard = {"input_ids": tokens[None]} if batch.audio is None else {"input_features": batch.audio[source][None]}
    return model(**heard, decoder_input_ids=inputs).logits[0, len(prompt) - 1 :].float()


def log_prob(model, batch, source, output, pad, eos, temperature=1.0, min_len=0):
    scores = logits(model, batch, source, output) / temperature
    banned = torch.zeros_like(scores, dtype=torch.bool)
    banned[:, pad] = True
    banned[:min_len, eos] = True
    return scores.masked_fill(banned, -torch.inf).log_softmax(-1)[range(len(output)), list(output)].sum()


def cross_entropy(model, batch, label_smoothing):
    targets = [row[:length] for row, length in zip(batch.target.tokens, batch.target.lengths, strict=True)]
    predicted = [logits(model, batch, source, target.tolist()) for source, target in enumerate(targets)]
    return F.cross_entropy(torch.cat(predicted), torch.cat(targets), label_smoothing=label_smoothing)


def gradients(loss, model):
    named = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    return dict(zip(named, torch.autograd.grad(loss, list(named.values())), strict=True))


def flat(named):
    return torch.cat([tensor.flatten() for tensor in named.values()])


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())
