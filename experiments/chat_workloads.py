"""A chat model's rollout and GRPO step, by seqrl and its peers. All samples have one length, for equal work."""

import tempfile

import sacrebleu
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import LEARNING_RATE, TEMPERATURE, Job, Setup, updater

from seqrl.criteria import GroupNormalized
from seqrl.hf.loading import ModelDtype, quietly
from seqrl.models import AutoTranslator
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Example
from seqrl.rewards import ChrF
from seqrl.search import SearchOptions

PROMPT = "Translate into German: {source}"
SOURCES, TOKENS = 4, 32
PROMPT_TOKENS = 100  # of a rollout's prompts, with the chat template


def long_sources(model: str, corpus: list[Example], count: int) -> list[Example]:
    """Runs of the corpus's words, each of which just fills a prompt."""
    translator = AutoTranslator(model, prompt=PROMPT)
    words, sources = iter(word for example in corpus for word in example.source.split()), []
    for _ in range(count):
        sources.append(Example(next(words)))
        while translator.collate(sources[-1:]).source.lengths < PROMPT_TOKENS:
            sources[-1].source += f" {next(words)}"
    return sources


def _dtype(setup: Setup) -> ModelDtype:
    return "bfloat16" if setup.bf16 else "float32"


def seqrl_rollout(setup: Setup) -> Job:
    translator = AutoTranslator(setup.model, prompt=PROMPT, dtype=_dtype(setup))
    lengths = {"min_len": setup.min_tokens, "max_len_b": setup.max_tokens}
    searcher = SearchOptions(setup.samples, sampling=True, temperature=TEMPERATURE, **lengths).build()
    translator.to(setup.device)

    @torch.no_grad()
    def run(examples: list[Example]) -> int:
        outputs = searcher(translator.encode(translator.collate(examples).to(setup.device)))
        translator.vocabulary.detokenize(outputs)
        return int(outputs.lengths.sum())

    return run


def transformers_rollout(setup: Setup) -> Job:
    with quietly():
        model = AutoModelForCausalLM.from_pretrained(setup.model, dtype=_dtype(setup)).to(setup.device)
    tokenizer = AutoTokenizer.from_pretrained(setup.model, padding_side="left")
    settings = {"do_sample": True, "top_k": 0, "temperature": TEMPERATURE, "num_return_sequences": setup.samples}
    settings |= {"min_new_tokens": setup.min_tokens, "max_new_tokens": setup.max_tokens}

    @torch.inference_mode()
    def run(examples: list[Example]) -> int:
        chats = [[{"role": "user", "content": PROMPT.format(source=example.source)}] for example in examples]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        outputs = model.generate(**inputs.to(setup.device), **settings)
        outputs = outputs[:, inputs["input_ids"].size(1) :]
        tokenizer.batch_decode(outputs, skip_special_tokens=True)
        return outputs.numel()

    return run


def seqrl_step(setup: Setup) -> Job:
    translator = AutoTranslator(setup.model, prompt=PROMPT).to(setup.device)
    search, update = SamplingOptions(temperature=TEMPERATURE, min_len=TOKENS), updater(translator)
    options = {"lambda_ratio": 1.0, "rl_k": setup.samples, "max_decoding_len": TOKENS, "search": search}
    objective = Objective([ChrF()], GroupNormalized(normalization="token"), **options)

    def run(examples: list[Example]) -> int:
        outcome = objective(translator, translator.collate(examples).to(setup.device))
        update(outcome.loss)
        return int(outcome.rollout.samples.lengths.sum())

    return run


def trl_step(setup: Setup) -> Job:
    """`GRPOTrainer`'s own training step, in fp32, and without its default gradient checkpointing, which costs time."""
    import datasets
    import trl

    metric, lengths = sacrebleu.CHRF(), []

    def chrf(completions: list, completion_ids: list, reference: list[str], **_: object) -> list[float]:
        lengths[:] = map(len, completion_ids)
        pairs = zip(completions, reference, strict=True)
        return [metric.sentence_score(turns[0]["content"], [text]).score / 100 for turns, text in pairs]

    config = trl.GRPOConfig(
        tempfile.gettempdir(),
        per_device_train_batch_size=SOURCES * setup.samples,
        num_generations=setup.samples,
        max_completion_length=TOKENS,
        generation_kwargs={"min_new_tokens": TOKENS},
        temperature=TEMPERATURE,
        learning_rate=LEARNING_RATE,
        model_init_kwargs={"dtype": torch.float32},
        bf16=False,
        gradient_checkpointing=False,
        use_cpu=setup.device == "cpu",
        report_to="none",
    )
    with quietly():
        trainer = trl.GRPOTrainer(setup.model, chrf, config, datasets.Dataset.from_list([{"prompt": ""}]))
    trainer.current_gradient_accumulation_steps = 1  # `train` would set it
    update = updater(trainer.model)

    def run(examples: list[Example]) -> int:
        rows = [
            {"prompt": [{"role": "user", "content": PROMPT.format(source=e.source)}], "reference": e.references[0]}
            for e in examples
            for _ in range(setup.samples)
        ]
        trainer.training_step(trainer.model, rows, None)  # with the backward pass
        update(None)
        return sum(lengths)

    return run
