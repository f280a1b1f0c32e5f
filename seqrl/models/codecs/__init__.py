"""Examples to batches, in the layout that each kind of model expects."""

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, PreTrainedConfig

from seqrl.errors import require
from seqrl.models.codecs.base import Codec
from seqrl.models.codecs.prompted import PromptCodec
from seqrl.models.codecs.speech import Speech2TextCodec, WhisperCodec
from seqrl.models.codecs.text import TextCodec

_SPEECH: dict[str, type[Codec]] = {"whisper": WhisperCodec, "speech_to_text": Speech2TextCodec}


def codec_for(config: PreTrainedConfig, name: str) -> type[Codec]:
    if config.is_encoder_decoder:
        return _SPEECH.get(config.model_type, TextCodec)
    is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    require(
        type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder,
        f"{name!r} is a {config.model_type} model, not an encoder-decoder or a causal language model",
    )
    return PromptCodec
