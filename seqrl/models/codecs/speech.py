"""The layout of encoder-decoders that hear: a source is an audio file, and the encoder gets its features."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForSpeechSeq2Seq, GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from seqrl.errors import InputError, import_extra, require
from seqrl.hf.internals import mark_as_edited
from seqrl.languages import closest
from seqrl.models.codecs.base import Codec, Tokenized
from seqrl.models.generic import GenericEncoded
from seqrl.models.settings import Settings
from seqrl.models.tuned.encoded import TunedEncoded
from seqrl.protect.deploying import model_language
from seqrl.records import Batch, Example, Sequences

FRAMES_PER_SECOND = 100
PAUSE = 0.3  # seconds of silence after each recording of the context
Samples = NDArray[np.float32]
SHORTEST = 0.05  # seconds; less makes no frame of features


class SpeechCodec(Codec):
    """Earlier sources are played before the source, and earlier outputs stand in the prompt.

    `tokenizer` is the model's processor, which holds its tokenizer and its feature extractor.
    """

    kind, auto_class = "a speech model", AutoModelForSpeechSeq2Seq
    options: ClassVar[set[str]] = set()
    hears, positions_key = True, "max_target_positions"
    _longest: float  # seconds
    _before_context: int  # a token

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings, max_length: int | None
    ) -> None:
        require(hasattr(tokenizer, "feature_extractor"), "a speech model needs its processor in place of a tokenizer")
        sound_library()
        super().__init__(model, tokenizer.tokenizer, settings, max_length)
        self._extractor, self._rate = tokenizer.feature_extractor, tokenizer.feature_extractor.sampling_rate
        self._stored, self._halvings = model.generation_config, getattr(model.config, "num_conv_layers", 1)
        self.prompt = self._prompt_for(settings.source_lang, settings.target_lang)
        self.vocabulary = replace(self.vocabulary, max_length=self.max_length - len(self.prompt))

    @property
    def layout(self) -> dict[str, object]:
        return super().layout | {"feature extractor": self._extractor.to_json_string()}

    def batch_keys(self, examples: Sequence[Example]) -> Sequence[Hashable] | None:
        """A batch's prompts are equally long."""
        if self.lookback is None or self.lookback.side == "sources" or not examples:
            return None
        return [len(row.prompt) for row in self._rows([replace(example, references=[]) for example in examples])]

    def probe(self, tokens: Sequence[int]) -> Batch:
        tones = [np.sin(np.arange(self._rate // n, dtype=np.float32) ** 1.2) for n in (4, 7)]
        return self._heard(super().probe(tokens), tones)

    def save(self, folder: Path) -> None:
        super().save(folder)
        self._extractor.save_pretrained(folder)

    def forward_arguments(self, batch: Batch, place: int, output: Tensor) -> dict[str, Tensor]:
        assert batch.audio is not None
        inputs = torch.cat([batch.prompt[place], output])
        return {"input_features": batch.audio[place][None], "decoder_input_ids": inputs[None]}

    @abstractmethod
    def _prompt_for(self, source_lang: str | None, target_lang: str | None) -> list[int]: ...

    def _usable(self, example: Example) -> Example:
        example = super()._usable(example)
        return located(example, self._longest) if example.source else example

    def _inputs(self, examples: Sequence[Example]) -> list[Tokenized]:
        rows, settings = [], self.settings
        for example in examples:
            prompt = self._prompt_for(
                example.source_lang or settings.source_lang, example.target_lang or settings.target_lang
            )
            if example.context and settings.context == "outputs":
                prompt = [self._before_context, *self._target_tokens([" ".join(example.context)])[0], *prompt]
            rows.append(Tokenized([], prompt))
        return rows

    def _batch(self, examples: Sequence[Example], rows: Sequence[Tokenized]) -> Batch:
        require(
            len({len(row.prompt) for row in rows}) == 1, "examples with different `batch_keys` cannot share a batch"
        )
        batch = self._heard(super()._batch(examples, rows), list(map(self._sound_of, examples)))
        return replace(batch, room=torch.full((len(rows),), self.max_length - batch.prompt.size(1)))

    def _sound_of(self, example: Example) -> Samples:
        if not example.source:  # a blank line of a validation corpus
            return np.zeros(round(PAUSE * self._rate), np.float32)
        sound = load_audio(example, self._rate, self._longest)
        for path in reversed(example.context or ()) if self.settings.context == "sources" else ():
            earlier = load_audio(replace(example, source=path), self._rate, self._longest)
            joined = np.concatenate([earlier, np.zeros(round(PAUSE * self._rate), np.float32), sound])
            if len(joined) > self._longest * self._rate:
                break
            sound = joined
        return sound

    def _heard(self, batch: Batch, sounds: Sequence[Samples]) -> Batch:
        """Each recording's features are made alone, so that they do not depend on the batch."""
        with torch.autocast("cpu", enabled=False), np.errstate(invalid="ignore", divide="ignore"):
            extracted: list[Any] = [self._extractor(sound, sampling_rate=self._rate) for sound in sounds]
        # Speech2Text divides by the spread, which silence does not have.
        audio = [torch.as_tensor(sound["input_features"][0]).float().nan_to_num(0, 0, 0) for sound in extracted]
        frames = torch.tensor([len(sound) * FRAMES_PER_SECOND // self._rate for sound in sounds])
        lengths = (frames // 2**self._halvings).clamp(min=1)
        filler = torch.full((len(sounds), int(lengths.max())), self.prompt[0] + 1)  # any token but the EOS
        return replace(batch, source=Sequences(filler, lengths), audio=audio)


class WhisperCodec(SpeechCodec):
    """The prompt is start, language, task and no timestamps. Another target language than the source's is English."""

    implementations = (TunedEncoded, GenericEncoded)

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings, max_length: int | None
    ) -> None:
        super().__init__(model, tokenizer, settings, max_length)
        self._longest, self._before_context = self._extractor.chunk_length, self._id_of("startofprev")
        # Whisper is released with these bans, and without them writes speaker tags and its own control tokens.
        banned, first = (tuple(ids or ()) for ids in (self._stored.suppress_tokens, self._stored.begin_suppress_tokens))
        self.vocabulary = replace(self.vocabulary, banned=banned, banned_first=first, unk=None)

    def _prompt_for(self, source_lang: str | None, target_lang: str | None) -> list[int]:
        is_multilingual = getattr(self._stored, "is_multilingual", False)
        known = [token.strip("<|>") for token in vars(self._stored)["lang_to_id"]] if is_multilingual else ["en"]
        source_lang = model_language("source_lang", source_lang or (None if is_multilingual else "en"), known)
        target_lang = closest(target_lang, known) or target_lang
        require(
            target_lang in (None, source_lang, "en"),
            f"target_lang cannot be {target_lang!r} for {source_lang!r} speech: Whisper translates into English only",
        )
        task = [source_lang, "transcribe" if target_lang in (None, source_lang) else "translate"] * is_multilingual
        return list(map(self._id_of, ["startoftranscript", *task, "notimestamps"]))

    def _id_of(self, name: str) -> int:
        return cast(int, self.tokenizer.convert_tokens_to_ids(f"<|{name}|>"))

    def _target_tokens(self, texts: list[str]) -> list[list[int]]:
        return super()._target_tokens([text and f" {text}" for text in texts])  # as it was pretrained

    def _generation_config(self) -> GenerationConfig:
        config = deepcopy(self._stored)
        if len(self.prompt) > 2:
            language, task = (token.strip("<|>") for token in self._spell(self.prompt[1:3]))
            vars(config).update(language=language, task=task, forced_decoder_ids=None)
            mark_as_edited(config)
        return config


class Speech2TextCodec(SpeechCodec):
    """The prompt is start and, in a multilingual model, the target's language."""

    implementations = (GenericEncoded,)

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings, max_length: int | None
    ) -> None:
        self._before_context = model.config.decoder_start_token_id
        self._longest = model.config.max_source_positions / FRAMES_PER_SECOND
        super().__init__(model, tokenizer, settings, max_length)

    def _prompt_for(self, source_lang: str | None, target_lang: str | None) -> list[int]:
        if not (known := self.tokenizer.lang_code_to_id):
            return [self._before_context]
        return [self._before_context, known[model_language("target_lang", target_lang, list(known))]]


def sound_library() -> Any:
    import_extra("soxr", "speech", "a speech model")
    return import_extra("soundfile", "speech", "a speech model")


def located(example: Example, longest: float) -> Example:
    """The example with its `audio_path`. An unusable file is refused."""
    with _opened(example, longest) as file:
        file.seek(file.frames - 1)
        require(len(file.read(1)) == 1, f"{_describe(example)} is cut short")
    return replace(example, audio_path=str(_path_of(example).absolute()))


def load_audio(example: Example, rate: int, longest: float) -> Samples:
    """The mean of the file's channels, at `rate` samples a second."""
    with _opened(example, longest) as file:
        sound, own_rate = file.read(dtype="float32", always_2d=True).mean(1), file.samplerate
    require(bool(np.isfinite(sound).all()), f"{_describe(example)} holds samples that are not numbers")
    resampled: Samples = import_extra("soxr", "speech", "a speech model").resample(sound, own_rate, rate)
    return resampled


@contextmanager
def _opened(example: Example, longest: float) -> Iterator[Any]:
    library, what = sound_library(), _describe(example)
    try:
        require(_path_of(example).is_file(), f"{what} does not exist")
        with library.SoundFile(_path_of(example)) as file:
            seconds = file.frames / file.samplerate
            require(seconds >= SHORTEST, f"{what} is empty: it lasts {seconds:.3f} seconds")
            require(seconds <= longest, f"{what} lasts {seconds:.2f} seconds, and the model takes {longest:g}")
            yield file
    except (library.SoundFileError, OSError) as error:
        raise InputError(f"{what} cannot be read: {getattr(error, 'error_string', None) or error}") from error


def _path_of(example: Example) -> Path:
    """A relative one starts at the manifest."""
    return Path(example.origin.rpartition(":")[0]).parent / example.source.strip()


def _describe(example: Example) -> str:
    return f"{example.origin}: " * bool(example.origin) + f"the audio file {_path_of(example)!s:.200}"
