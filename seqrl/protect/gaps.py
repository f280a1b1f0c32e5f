"""A model writes <unk> for a letter that its tokenizer lacks, as t5-small does for the Ä of "Änderungen".

Such a model has learned the word with its gap, and writes worse if <unk> is banned. So the letter is filled in where
the rest of the word leaves no doubt.
"""

import re
from collections.abc import Sequence
from typing import Any

GAP = "\N{REPLACEMENT CHARACTER}"
# The letters that T5's vocabulary lacks in German, French and Romanian. Each pattern starts a word, and _ is the gap.
_WORDS = {
    "Ä": r"_(?:nder|hnlich|hnel|lte[rs]|ngst|rzt|rger|rmel|rmst|pfel|gypt|thiop|quator|quivalen|u(?:ß|ss)er|sthet|mter"
    r"|chtung|(?:ra|sten?|xten?)\b)",
    "Ö": r"_(?:ffn|ffentlich|sterreich|stlich|strogen|rtlich|ko(?:[- ]|log|nom|sys|str|to)|fen\b"
    r"|l(?:(?:e[ns]?|s)?(?![\w'\u2019])|[bdfgklmnpqrsvwz]|industrie|export|import|unternehmen|tank))",
    "œ": r"(?:man|d|d['\u2019])?_uvr|(?:c|s|ch|m|ranc)_urs?\b|b?_ufs?\b|_il(?:lets?)?\b|v_ux?\b|n_uds?\b|f_t(?:us|al)",
    "ë": r"(?:No|Isra)_l\b|(?:[Cc]ano|aigu|ambigu)_s?(?!\w)",
    "ï": r"[Nn]a_[fv]|ma_s\b|[Cc]o_ncid|[Ll]a_[cq]|(?:coca|héro)_ne|héro_[qs]|égo_s|mosa_q"
    r"|[Tt]ha_land|[Hh]a(?:wa_e|_ti)",
    "À": r"_ (?:l['\u2019]|(?:la|ce|cet|cette|partir|propos|moins|travers|chaque|titre|présent|une?|mon|notre)\b)",
    "Ê": r"_tre\b|_tes-vous",
    "Ș": r"_(?:co(?:al|li)|tiin[țţ]|tiri|(?:i|tiu|apte|ase|ans(?:a|ele)|ef(?:ul|ii))\b)",
    "Ț": r"_(?:ar[aă]\b|ăr[ia]|ine[țţ]i)",
}
_FINDERS = {letter: re.compile(rf"(?<![\w{GAP}])(?:{words.replace('_', GAP)})") for letter, words in _WORDS.items()}


def decode(tokenizer: Any, tokens: Sequence[int]) -> str:
    """The text of a model's output, with the letters that its tokenizer lacks where the word shows which they are.

    A gap that remains is written as �, where the tokenizer's own `decode` would leave it out without a trace.

    Args:
        tokenizer: The model's Hugging Face tokenizer.
        tokens: The ids that the model wrote.
    """
    unk, tokens = tokenizer.unk_token_id, list(map(int, tokens))
    if unk not in tokens or unk in (tokenizer.eos_token_id, tokenizer.pad_token_id):
        return str(tokenizer.decode(tokens, skip_special_tokens=True))
    special = set(tokenizer.all_special_ids) - {unk}
    text = str(tokenizer.decode([token for token in tokens if token not in special]))
    text = text.replace(tokenizer.unk_token, GAP)
    for letter, finder in _FINDERS.items():
        for word in finder.findall(text):
            text = finder.sub(word.replace(GAP, letter), text, count=1)
    return text
