"""What a model's settings ask of a runtime other than seqrl."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from seqrl.errors import require
from seqrl.protect.putting_back import put_back
from seqrl.protect.sentences import join, sentences_in, split
from seqrl.protect.taking_out import take_out


def translate_with(
    generate: Callable[[list[str]], Sequence[str]],
    sources: Sequence[str],
    settings: Mapping[str, Any],
    tokenizer: Any = None,
) -> list[str]:
    """Each source's translation, sentence by sentence and with its spans protected, as far as the model asks for it.

    Args:
        generate: Your runtime, from a list of texts to their translations. It adds the model's prefix or prompt.
        sources: The texts to translate.
        settings: What a saved model has under "seqrl" in its config.json.
        tokenizer: The model's Hugging Face tokenizer, so that the characters which it cannot read are kept too.
    """
    require(not isinstance(sources, str), "translate_with takes a list of sources, not one string")
    terms, pattern = settings.get("protect_terms") or (), settings.get("protect_pattern")
    language, splits = settings.get("source_lang"), settings.get("split_sentences")
    texts = [split(source, language, terms, pattern) if splits else [source] for source in sources]
    sentences = list(
        dict.fromkeys(filter(str.strip, (sentence for parts in texts for sentence in sentences_in(parts))))
    )
    if not sentences:
        return [""] * len(sources)
    if settings.get("protect"):
        protected = [take_out(sentence, terms, pattern, tokenizer=tokenizer) for sentence in sentences]
        outputs: Sequence[str] = list(map(put_back, generate([sentence.text for sentence in protected]), protected))
    else:
        outputs = generate(sentences)
    translations = dict(zip(sentences, outputs, strict=True))
    return [join(parts, [translations.get(sentence, "") for sentence in sentences_in(parts)]) for parts in texts]
