"""English word classes: closed classes are listed here, and open classes come from LemmInflect's dictionary."""

from collections.abc import Iterable, Mapping


def build_word_set(words: str) -> frozenset[str]:
    """Return the set of the whitespace-separated `words`."""
    return frozenset(words.split())


FILLERS = build_word_set("a an the some my your this that")
"""Determiners that a plain form omits."""
DETERMINERS = FILLERS | build_word_set("these those its their his her our all both each every another")
PRONOUNS = build_word_set("it them")
SPATIAL_PREPOSITIONS = build_word_set(
    "in into inside within on onto upon atop to toward towards at over under underneath beneath below above behind "
    "beside between near against around across along through outside"
)
PREPOSITIONS = SPATIAL_PREPOSITIONS | build_word_set("from off out with using by for")
"""Without "of", which does not end a noun phrase."""
PARTICLES = build_word_set("up down on off in out away over apart aside back together around")
NOUN_PHRASE_STARTS = DETERMINERS | PRONOUNS
FUNCTION_WORDS = NOUN_PHRASE_STARTS | PREPOSITIONS | PARTICLES | {"of", "and", ","}


def get_lemmas(word: str) -> Mapping[str, tuple[str, ...]]:
    """Return the lemmas of a lower-case `word` by part of speech (NOUN, VERB, ADJ, ADV); empty if it is unknown."""
    # The dictionary costs 0.2 s and 30 MB, and a verb of verbs.csv with a plain object does not need it.
    import lemminflect

    lemmas: Mapping[str, tuple[str, ...]] = lemminflect.getAllLemmas(word)
    return lemmas


def is_adjective(word: str) -> bool:
    """Return whether the dictionary lists `word` as an adjective."""
    return "ADJ" in get_lemmas(word)


def is_plural(noun_phrase: str) -> bool:
    """Return whether the head of `noun_phrase` is a plural noun."""
    head = noun_phrase.partition(" of ")[0].rpartition(" ")[2]
    return head not in get_lemmas(head).get("NOUN", (head.removesuffix("s"),))


def join_without_fillers(words: Iterable[str]) -> str:
    """Join `words` with spaces, omitting FILLERS and commas."""
    return " ".join(word for word in words if word not in FILLERS and word != ",")
