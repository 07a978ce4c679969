"""Splits text into words, and drops the words that do not alter an instruction: numbering, politeness, adverbs."""

import re
import unicodedata

from statecast_streaming.core.language.lexicon import FUNCTION_WORDS, build_word_set, get_lemmas
from statecast_streaming.core.language.verbs import PRIMARY_VERBS, TABLE_LEMMAS

MAX_TEXT_LENGTH = 200
"""In characters."""
ITEM_NUMBER = re.compile(r"(?:^|(?<=\s))(?:step\s*#?\d+\b|[#(]?\d+(?:\.\d+)*(?:[.):]|\s+[-\u2013])(?!\d)|#\d+)")
QUOTED_TEXT = re.compile(r"^['\u2018](.*)['\u2019]$")
BULLET = re.compile(r"^(?:[-*•·>\u2013—]\s*|\[[ x]?\]\s*|\(?(?:[a-z]|[ivx]+)[.)]\s+)+")
# Without punctuation, a number before any other word may be a quantity, as in "1 cup flour".
BARE_NUMBER = re.compile(rf"^[\d.]+[\s_-]+(?=(?:{'|'.join(PRIMARY_VERBS)})[\s_-])")
SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[\u2018\u2019\u02bc`]", "'"),
        (r"\u2044", "/"),
        (r"[-=]+>|→", " then "),
        (r"[&+]|\b(?:as well as|plus)\b(?= \w)", " and "),
        (r"\b(un|re|de|pre)-(?=[a-z]{3})", r"\1"),
        (r"\bw/o\b", " without "),
        (r"\bw/", " with "),
        (r"(?<=[^\W\d])\s*[/|]\s*(?=[^\W\d])", " or "),
        (r"[,;:!?\n—]|\.(?!\w)|\s[-\u2013]\s", " , "),
        (r"""[-\u2010\u2013_"“”„«»*()\[\]]|(?<!\d)\.|\.(?!\d)|^'|(?<!\S)'(?!\S)""", " "),
        (r"\s+", " "),
        (r"\bstir fr(?:y|ying|ies|ied)\b(?= [^,])", "stirfry"),
        (r"\bsome of\b", "some"),
        (r"\b(?:and )?(?:after that|afterwards?|followed by)\b", "then"),
        (r"\b(?:that|which) (?:is|are) (?=(?:in|on|at|under|inside|next|near|behind)\b)|\bthat's (?=in |on )", ""),
        (r"\b(?:if you (?:can|could|would|please)|(?:would|do) you mind)\b(?= ?,| ?$| \w+ing\b)", ""),
        (r"\b(?:please|pls|plz|kindly|thanks|thank you|for (?:me|us)|right (?:now|away)|all the way)\b", ""),
    )
]
LEAD_IN = re.compile(
    r"(?:(?:,|and|then|now|next|first|second|third|last|also|just|so|ok|okay|hey|hi|hello|very|again"
    r"|(?:can|could|would|will) (?:you|we)|let's|lets|let us|go ahead|go(?= and )"
    r"|(?:i|we)(?:'d| would)? (?:want|need|like) you to|(?:i|we|you)(?:'m|'re|'ll|'ve| am| are| will| should| must)?"
    r"|(?:need|needs|have|going|try|remember|time|be sure|make sure) to|try and|gonna"
    r"|(?:the |a )?(?:robot|person|user|someone|(?:left |right )?gripper)(?: should| must| will| is)?) )*"
)
TRAILING_ADVERBS = build_word_set("now again once first next too well fast very just also tight wide")
"""Dropped at the end of a phrase. Before a noun they are modifiers."""
DIRECTION_ADVERBS = build_word_set("vertically horizontally diagonally")


def normalize_text(text: str) -> str:
    """Return `text` in lower case and NFKC, without invisible format characters."""
    visible_text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return unicodedata.normalize("NFKC", visible_text.replace("\u00b4", "'")).lower().strip()


def split_words(text: str) -> list[str]:
    """Return the words of `text` without numbering and politeness. Punctuation between phrases becomes ","."""
    text = BULLET.sub("", QUOTED_TEXT.sub(r"\1", normalize_text(text)))
    if ITEM_NUMBER.match(text):
        text = ITEM_NUMBER.sub(",", text)
    text = BARE_NUMBER.sub("", text)
    for pattern, replacement in SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    return strip_commas(text.split())


def strip_commas(words: list[str]) -> list[str]:
    """Return `words` without leading, trailing and repeated commas."""
    return re.sub(r"(?:, )+", ", ", " ".join(words)).strip(", ").split()


def skip_lead_in(words: list[str]) -> list[str]:
    """Return `words` from the verb on, without a prefix such as "could you" or "and then"."""
    return LEAD_IN.sub("", " ".join([*words, ""]), count=1).split()


def drop_adverbs(words: list[str]) -> list[str]:
    """Return `words` without adverbs of manner. One that modifies a participle ("finely chopped onion") stays."""
    kept_words: list[str] = []
    for index, word in reversed(list(enumerate(words))):
        next_word = kept_words[0] if kept_words else ","
        previous_word = words[index - 1] if index else ","
        is_phrase_end = next_word in FUNCTION_WORDS or next_word == "then"
        if word in TRAILING_ADVERBS:
            is_adverb = is_phrase_end and next_word not in ("to", "of") and previous_word not in ("the", "at")
        elif word.endswith("ly") and word not in DIRECTION_ADVERBS and word not in TABLE_LEMMAS:
            lemmas = get_lemmas(word)
            is_modifier = not is_phrase_end and previous_word != "," and ("ADJ" in lemmas or next_word.endswith("ed"))
            is_adverb = "ADV" in lemmas and not {"NOUN", "VERB"} & lemmas.keys() and not is_modifier
        else:
            is_adverb = False
        if not is_adverb:
            kept_words.insert(0, word)
    return strip_commas(kept_words)
