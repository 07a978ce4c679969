"""The default ids of release 0.1.0, which stored watches and procedure steps without them."""

import re
import unicodedata

from statecast_streaming.core.language.lexicon import join_without_fillers
from statecast_streaming.core.language.verbs import TABLE_LEMMAS, VERBS


def compute_stored_id(text: str) -> str:
    """Return the id that release 0.1.0 gave a watch or a step with the words `text`."""
    return " ".join(split_stored_words(text)).strip()


def split_stored_words(text: str) -> tuple[str, str]:
    """Return the verb and the complement that release 0.1.0 found in `text`."""
    words = re.sub(r'[-_.,!?"“”]', " ", unicodedata.normalize("NFKC", text).lower()).split()
    if len(words) < 2:
        return "".join(words), ""
    verb = TABLE_LEMMAS.get(words[0]) or _remove_gerund_suffix(words[0])
    complement = words[1:]
    for index in (0, -1):
        if f"{verb} {complement[index]}" in VERBS:
            verb = f"{verb} {complement.pop(index)}"
            break
    return verb, join_without_fillers(complement)


def _remove_gerund_suffix(word: str) -> str:
    stem = word.removesuffix("ing")
    if stem == word or not re.search("[aeiouy]", stem):
        return word
    if re.search(r"([^lsfz])\1$", stem):
        return stem[:-1]
    has_silent_e = re.search("^[^aeiou]*[aeiou][^aeiouwxy]$|[cvu]$|[^z]z$|[^aeo]at$|[^aeiourlw]l$|[dr]g$", stem)
    return stem + "e" if has_silent_e else stem
