"""The jobs that the benchmark times, as seqrl and its peers do them.

Each function sets its job up, and returns a function from a batch of examples to how many tokens or scores it produced.
Every job starts and ends with text.
"""

import os
import re
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import sacrebleu
import torch
from torch.nn import functional as F
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

from seqrl.criteria import SelfCritical
from seqrl.hf.loading import load_model, quietly
from seqrl.models import AutoTranslator
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Example
from seqrl.rewards import BLEU, CrossEncoder
from seqrl.search import SearchOptions, fixed_weights, translate

Job = Callable[[list[Example]], int]

TEMPERATURE = 0.7
SCORED_TOGETHER = 32
LEARNING_RATE = 1e-6  # so low that all contenders keep the same model, and so the same work


@dataclass(frozen=True)
class Setup:
    model: str
    prefix: str
    device: str
    threads: int
    samples: int = 4
    min_tokens: int = 1
    max_tokens: int = 64
    bf16: bool = False

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bf16)


def seqrl_search(setup: Setup, beam_size: int | None = None, **rules: Any) -> Job:
    """A beam search or, without `beam_size`, a rollout, which lays its weights out anew, as after an update."""
    translator = AutoTranslator(setup.model, setup.prefix).to(setup.device)
    lengths = {"min_len": setup.min_tokens, "max_len_b": setup.max_tokens}
    if beam_size:
        searcher = SearchOptions(beam_size, **lengths, **rules).build()
    else:
        searcher = SearchOptions(setup.samples, sampling=True, temperature=TEMPERATURE, **lengths).build(
            with_greedy=True
        )

    @torch.no_grad()
    def run(examples: list[Example]) -> int:
        with setup.autocast():
            outputs = searcher(translator.encode(translator.collate(examples).to(setup.device)))
        outputs = outputs.columns(slice(1)) if beam_size else outputs
        translator.vocabulary.detokenize(outputs)
        return int(outputs.lengths.sum())

    return _with_fixed_weights(run) if beam_size else run


def seqrl_translation(setup: Setup) -> Job:
    """`translate` with beam 5 in int8, which makes its own batches."""
    translator = AutoTranslator(setup.model, setup.prefix)
    searcher = SearchOptions(5, max_len_b=setup.max_tokens).build()

    def run(examples: list[Example]) -> int:
        return sum(len(one.tokens) for one in translate(translator, searcher, examples))

    return _with_fixed_weights(run, int8=True)


def seqrl_constrained_search(setup: Setup) -> Job:
    """Beam 5, in which each output must have the longest word of its reference that has only the letters a to z."""
    translator = AutoTranslator(setup.model, setup.prefix).to(setup.device)
    searcher = SearchOptions(5, max_len_b=setup.max_tokens, constraints="unordered").build()

    def run(examples: list[Example]) -> int:
        words = (max(re.findall(r"\b[A-Za-z]+\b", example.references[0]), key=len) for example in examples)
        constrained = [replace(example, constraints=[word]) for example, word in zip(examples, words, strict=True)]
        return sum(len(one.tokens) for one in translate(translator, searcher, constrained))

    return _with_fixed_weights(run)


def _with_fixed_weights(job: Job, int8: bool = False) -> Job:
    """The block lasts for all batches, as in `seqrl translate`."""
    with fixed_weights(int8):
        return partial(copy_context().run, job)


def seqrl_bleu(setup: Setup, corpus: list[Example], int8: bool) -> float:
    translator = AutoTranslator(setup.model, setup.prefix).eval()
    with fixed_weights(int8):
        found = translate(translator, SearchOptions(5, max_len_b=setup.max_tokens).build(), corpus)
    return sacrebleu.corpus_bleu([one.text for one in found], [[example.references[0] for example in corpus]]).score


def seqrl_trie_search(setup: Setup, sentences: list[str], count: int = 100_000) -> Job:
    """Beam 5 inside a trie of the sentences, also without their last few words, so that outputs are about as long."""
    tokenizer = AutoTokenizer.from_pretrained(setup.model)
    written = tokenizer.batch_decode(tokenizer(sentences).input_ids, skip_special_tokens=True)
    writable = [text for text, again in zip(sentences, written, strict=True) if text.split() == again.split()]
    strings = list(dict.fromkeys(text.rsplit(maxsplit=cut)[0] for cut in range(6) for text in writable))[:count]
    assert len(strings) == count
    return seqrl_search(setup, beam_size=5, allowed_outputs=strings)


def seqrl_step(setup: Setup, lambda_ratio: float = 0.5, kl_weight: float = 0.0, evaluator: str | None = None) -> Job:
    translator = AutoTranslator(setup.model, setup.prefix).to(setup.device)
    search = SamplingOptions(temperature=TEMPERATURE, min_len=setup.min_tokens)
    options = {"lambda_ratio": lambda_ratio, "rl_k": setup.samples, "max_decoding_len": setup.max_tokens}
    rewards = None if evaluator is None else [BLEU(), CrossEncoder(evaluator, device=setup.device)]
    objective = Objective(rewards, SelfCritical(), search=search, kl_weight=kl_weight, **options)
    update = updater(translator)

    def run(examples: list[Example]) -> int:
        with setup.autocast():
            outcome = objective(translator, translator.collate(examples).to(setup.device))
        update(outcome.loss)
        return round(float(outcome.metrics.get("length", 0)) * setup.samples * len(examples))

    return run


def transformers_search(setup: Setup, beam_size: int | None = None) -> Job:
    """`generate`, whose two calls for a rollout share one pass of the encoder."""
    model, tokenizer = _load(setup)
    calls = [{"num_beams": beam_size, "early_stopping": True}] if beam_size else [_sampling(setup), {}]

    @torch.no_grad()  # in inference mode autocast would cast the weights again for every token
    @setup.autocast()
    def run(examples: list[Example]) -> int:
        inputs = _tokenize(tokenizer, examples, setup)
        encoding, count = model.get_encoder()(**inputs), 0
        for settings in calls:
            outputs = model.generate(
                encoder_outputs=type(encoding)(encoding.last_hidden_state),
                attention_mask=inputs.attention_mask,
                **_lengths(setup),
                **settings,
            )
            tokenizer.batch_decode(outputs, skip_special_tokens=True)
            ended = outputs[:, :-1].eq(tokenizer.eos_token_id).cumsum(-1) > 0
            count += int((~ended).sum())
        return count

    return run


def plain_step(setup: Setup, evaluator: str | None = None) -> Job:
    """Self-critical training as it is usually written: two `generate` calls, padded forward passes and sacreBLEU."""
    model, tokenizer = _load(setup)
    update, bleu = updater(model), sacrebleu.BLEU(effective_order=True, smooth_method="add-k")
    evaluate = None if evaluator is None else _padded_scorer(setup, evaluator)

    def rewards(outputs: torch.Tensor, examples: list[Example]) -> torch.Tensor:
        texts, each = tokenizer.batch_decode(outputs, skip_special_tokens=True), len(outputs) // len(examples)
        scores = [bleu.sentence_score(text, examples[row // each].references).score for row, text in enumerate(texts)]
        totals = torch.tensor(scores, device=setup.device) / 100
        if evaluate is not None:
            totals += evaluate([(examples[row // each].source, text) for row, text in enumerate(texts)])
        return totals.view(-1, each)

    @setup.autocast()
    def loss_of(examples: list[Example]) -> tuple[torch.Tensor, int]:
        inputs = _tokenize(tokenizer, examples, setup)
        model.eval()
        samples = model.generate(**inputs, **_lengths(setup), **_sampling(setup))
        greedy = model.generate(**inputs, **_lengths(setup))
        advantages = (rewards(samples, examples) - rewards(greedy, examples)).flatten()
        torch.clear_autocast_cache()  # its casts have no gradient
        repeated = {name: tensor.repeat_interleave(setup.samples, dim=0) for name, tensor in inputs.items()}
        logits = model(**repeated, decoder_input_ids=samples[:, :-1], use_cache=False).logits / TEMPERATURE
        pad, chosen = tokenizer.pad_token_id, samples[:, 1:]
        surprises = F.cross_entropy(logits.flatten(0, 1), chosen.flatten(), ignore_index=pad, reduction="none")
        rl_loss = (advantages * surprises.view_as(chosen).sum(-1)).mean()

        model.train()
        references = [example.references[0] for example in examples]
        labels = tokenizer(text_target=references, padding=True, return_tensors="pt").input_ids.to(setup.device)
        shifted = model.prepare_decoder_input_ids_from_labels(labels)
        logits = model(**inputs, decoder_input_ids=shifted, use_cache=False).logits
        ce_loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=pad, label_smoothing=0.1)
        return 0.5 * ce_loss + 0.5 * rl_loss, int((chosen != pad).sum())

    def run(examples: list[Example]) -> int:
        loss, tokens = loss_of(examples)
        update(loss)
        return tokens

    return run


def convert_for_ctranslate2(setup: Setup, folder: str) -> None:
    from ctranslate2.converters import TransformersConverter

    with quietly():
        TransformersConverter(setup.model).convert(folder, force=True)


def ctranslate2_search(
    setup: Setup,
    folder: str,
    compute_type: str,
    mkl: bool,
    split_batch: bool,
    beam_size: int | None = None,
    batch_size: int | None = None,
) -> Job:
    """As `seqrl_search` or, with a `batch_size`, as `seqrl_translation`.

    `mkl` picks MKL with packed weights. `split_batch` gives each thread sources of its own.
    """
    if mkl:
        os.environ.update(CT2_USE_MKL="1", CT2_USE_EXPERIMENTAL_PACKED_GEMM="1")
    import ctranslate2

    tokenizer, workers = AutoTokenizer.from_pretrained(setup.model), setup.threads if split_batch else 1
    translator = ctranslate2.Translator(
        folder, setup.device, compute_type=compute_type, inter_threads=workers, intra_threads=setup.threads // workers
    )
    sampling = {"num_hypotheses": setup.samples, "sampling_topk": 0, "sampling_temperature": TEMPERATURE}
    calls = [{}] if beam_size else [sampling, {}]

    def run(examples: list[Example]) -> int:
        ids = tokenizer([setup.prefix + example.source for example in examples]).input_ids
        sources = [tokenizer.convert_ids_to_tokens(row) for row in ids]
        common = {"beam_size": beam_size or 1, "max_decoding_length": setup.max_tokens, "return_end_token": True}
        common |= {"max_batch_size": batch_size or -(-len(sources) // workers), "asynchronous": True}
        pending = [job for settings in calls for job in translator.translate_batch(sources, **common, **settings)]
        outputs = [tokenizer.convert_tokens_to_ids(tokens) for job in pending for tokens in job.result().hypotheses]
        tokenizer.batch_decode(outputs, skip_special_tokens=True)
        return sum(map(len, outputs))

    return run


def save_evaluator(encoder: str, folder: str) -> None:
    """An encoder under an untrained head, which costs what a trained one does."""
    config = AutoConfig.from_pretrained(encoder, num_labels=1)
    with quietly():
        model, _ = load_model(encoder, AutoModelForSequenceClassification, config, may_be_new=lambda *_: True)
        model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(encoder).save_pretrained(folder)


def seqrl_scoring(setup: Setup, folder: str) -> Job:
    reward = CrossEncoder(folder, batch_size=SCORED_TOGETHER, device=setup.device)
    return lambda examples: len(reward.totals(examples, [example.references for example in examples]))


def padded_scoring(setup: Setup, folder: str) -> Job:
    evaluate = _padded_scorer(setup, folder)
    return lambda examples: len(evaluate([(example.source, example.references[0]) for example in examples]).tolist())


def _padded_scorer(setup: Setup, folder: str) -> Callable[[list[tuple[str, str]]], torch.Tensor]:
    """Padded batches in the given order."""
    with quietly():
        model = AutoModelForSequenceClassification.from_pretrained(folder).to(setup.device)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    @torch.no_grad()
    def evaluate(pairs: list[tuple[str, str]]) -> torch.Tensor:
        batches = (pairs[start : start + SCORED_TOGETHER] for start in range(0, len(pairs), SCORED_TOGETHER))
        inputs = (tokenizer(batch, padding=True, return_tensors="pt").to(setup.device) for batch in batches)
        return torch.cat([model(**batch).logits.sigmoid()[:, 0] for batch in inputs])

    return evaluate


def _load(setup: Setup) -> tuple:
    with quietly():
        model = AutoModelForSeq2SeqLM.from_pretrained(setup.model, dtype=torch.float32)
    return model.to(setup.device), AutoTokenizer.from_pretrained(setup.model)


def _tokenize(tokenizer: Callable, examples: list[Example], setup: Setup) -> dict:
    sources = [setup.prefix + example.source for example in examples]
    return tokenizer(sources, padding=True, return_tensors="pt").to(setup.device)


def _lengths(setup: Setup) -> dict:
    least = {"min_new_tokens": setup.min_tokens} if setup.min_tokens > 1 else {}
    return least | {"max_new_tokens": setup.max_tokens}


def _sampling(setup: Setup) -> dict:
    return {"do_sample": True, "top_k": 0, "temperature": TEMPERATURE, "num_return_sequences": setup.samples}


def updater(model: torch.nn.Module) -> Callable[[torch.Tensor | None], None]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)

    def update(loss: torch.Tensor | None) -> None:
        if loss is not None:
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return update
