"""Examples to batches, in the layout that each kind of model expects."""

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
    PreTrainedConfig,
)

from seqrl.errors import require
from seqrl.models.codecs.base import Codec
from seqrl.models.codecs.prompted import PromptCodec
from seqrl.models.codecs.speech import Speech2TextCodec, WhisperCodec
from seqrl.models.codecs.text import FSMTCodec, TextCodec

_BY_TYPE: dict[str, type[Codec]] = {
    "whisper": WhisperCodec,
    "speech_to_text": Speech2TextCodec,
    "fsmt": FSMTCodec,
}


def codec_for(config: PreTrainedConfig, name: str) -> type[Codec]:
    if config.model_type in _BY_TYPE and config.is_encoder_decoder:
        return _BY_TYPE[config.model_type]
    refusal = f"{name!r} is a {config.model_type} model"
    require(config.model_type != "prophetnet", f"{refusal}, which predicts several tokens at once: seqrl cannot run it")
    require(not _is_for_audio(config), f"{refusal}, and of the models for audio seqrl runs Whisper and Speech2Text")
    if config.is_encoder_decoder:
        return TextCodec
    is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    require(
        type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder,
        f"{refusal}, not an encoder-decoder or a causal language model",
    )
    return PromptCodec


def _is_for_audio(config: PreTrainedConfig) -> bool:
    """And not for text too, as SeamlessM4T is. Among the text encoder-decoders, transformers lists models that hear."""
    is_listed = type(config) in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    reads_text = is_listed if config.is_encoder_decoder else type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    return not reads_text and (is_listed or type(config) in MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING)
