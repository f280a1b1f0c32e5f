import gc
from dataclasses import replace
from functools import cache

import pytest
import torch
from transformers import BertConfig, BertTokenizer

from seqrl.models import AutoTranslator
from seqrl.records import Example
from tests.tiny import FAMILIES, LANGUAGES, save_tiny
from tests.tiny_others import OTHERS, SETTINGS, save_other, speak

PAIRS = [
    ("the cat sat on the mat", "die katze sass da"),
    ("a dog", "ein hund"),
    ("we ran home", "wir liefen schnell nach hause"),
    ("yes", "ja"),
]
WORDS = "the a cat dog sat ran on mat home die katze hund sass lief Cat"
# What `make test-slow` runs: whole commands and processes, the manual, long trainings, and rarer models.
SLOW = tuple(
    f"tests/{path}"
    for path in (
        *("api/", "cli/", "consumers/", "experiments/", "release/", "test_imports.py", "cuda/test_simulated.py"),
        *("data/catalogues/test_continuing.py", "models/test_t5_small.py", "models/translators/test_commands.py"),
        *("requirements/test_optimum.py", "models/test_architectures.py", "models/translators/test_every_kind.py"),
        "data/catalogues/test_reading.py::test_calls_and_memory_grow_in_proportion",
        "models/test_added_tokens.py::test_thousands_of_untrained_characters_stay_out_of_t5_smalls_sentences",
        "models/test_large.py::test_every_criterion_trains_adapters_with_checkpointing_under_bf16",
        "models/translators/test_context.py::test_a_small_model_resolves_a_pronoun_only_with_context",
        "models/translators/test_tags.py::test_a_small_model_learns_letters_and_their_case",
        "models/translators/test_two_pass.py::test_after_training_shuffled_draft_states_change_the_output",
        "objective/test_family.py::test_every_loss_raises_the_reward",
        "objective/test_objective.py::test_under_bf16_every_parameter_gets_about_the_naive_gradient",
        "requirements/test_at_least.py::test_its_price_finds_its_level_within_tens_of_steps",
    )
)


def pytest_itemcollected(item):
    if item.nodeid.startswith(SLOW):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Spares the garbage collector the libraries' million objects, which would take much of the tests' time."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """From a family to the folder of its tiny model. Tests share the folder, and must not change it."""
    return cache(
        lambda family="t5": (save_other if family in OTHERS else save_tiny)(family, tmp_path_factory.mktemp(family))
    )


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    """From a family and any options to a fresh translator."""
    return lambda family="t5", **options: AutoTranslator(
        tiny_folder(family), **(LANGUAGES | SETTINGS).get(family, {}) | options
    )


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def examples():
    return [Example(source, [target], id=number) for number, (source, target) in enumerate(PAIRS)]


@pytest.fixture
def spoken(examples, tmp_path):
    """The examples, with sound files as their sources."""
    paths = speak([example.source for example in examples], tmp_path)
    return [replace(example, source=path) for example, path in zip(examples, paths, strict=True)]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


@pytest.fixture
def save_encoder(tmp_path):
    """Saves a tiny random model of the given class with a word-level tokenizer, and returns its folder."""

    def save(model_class, **settings):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split()]
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 24}
        if issubclass(model_class.config_class, BertConfig):
            sizes["intermediate_size"] = 16
        # Wide weights, so that different texts get clearly different scores.
        common = {"vocab_size": len(tokens), "pad_token_id": 0, "initializer_range": 0.5}
        torch.manual_seed(0)
        folder = tmp_path / model_class.__name__
        model_class(model_class.config_class(**sizes | common | settings)).save_pretrained(folder)
        BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}, do_lower_case=False).save_pretrained(folder)
        return str(folder)

    return save
