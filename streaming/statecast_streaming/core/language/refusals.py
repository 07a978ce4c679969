"""Detects instructions that name no single sequence of visible changes, and says how to reword them."""

import re
import unicodedata

from statecast_streaming.core.language.tokens import MAX_TEXT_LENGTH, normalize_text
from statecast_streaming.core.language.verbs import VERBS
from statecast_streaming.errors import format_suggestion


class InstructionError(ValueError):
    """The words cannot be parsed. The message is a predicate for them, followed by a rewording."""


class UnknownVerbError(InstructionError):
    """The word in the verb's position is not an English verb."""

    def __init__(self, word: str) -> None:
        suggestion = format_suggestion(word, (verb for verb in VERBS if verb[:2] == word[:2]))
        super().__init__(
            f'has "{word}" where an English verb must be; write a verb and an object, {EXAMPLE}{suggestion}'
        )
        self.word = word


class NotEnglishError(InstructionError):
    """The words are in another language."""

    def __init__(self) -> None:
        super().__init__(f"is not English; write it in English, {EXAMPLE}")


EXAMPLE = 'such as "open drawer"'
NEGATION = (
    r"not|no(?! \d)|never|nothing|none|neither|nor|cannot|\w+n't|(?:do|does|did|is|ca|wo|should|must)nt|without|except"
    r"|avoid\w*|refrain\w*|prevent\w*|instead|rather|forget|skip|ignore|refuse|omit|forbidden|prohibited"
)
MAINTENANCE_VERB = r"keep|keeps|keeping|kept|stay|stays|staying|remain|remains|maintain|maintains|leaving"
# A gerund before one of these is part of a compound noun, as in "start the washing machine".
GERUND_HEADS = "machine|liquid|powder|board|rack|pin|pan|tray|sheet|bowl|cycle"
ASPECT_VERB = (
    r"(?:stop|quit|ceas|start|begin|finish|continu|resum|paus)(?:e|s|es|[a-z]?ed|[a-z]?ing)? "
    rf"(?:to|\w{{2,}}ing(?<!thing)(?<!string)(?<!spring)(?! (?:{GERUND_HEADS})\b))"
)
NUMBER = r"(?:[\d./]+|a|an|one|two|three|four|five|six|ten|twenty|thirty|few|several|couple of|multiple)"
DURATION = rf"(?:(?:for|in|about|another|a) )*{NUMBER}(?: (?:to )?\d+)?(?: more)? ?(?:sec|second|min|minute|hour|hr)s?"
REPETITION = rf"twice|thrice|repeatedly|{NUMBER}(?: more)? times|x\d+|\d+x|for (?:a while|{NUMBER} ?[smh])"
QUALIFIER = re.compile(
    r"(?: ,)? (?:(?:or )?(?:until|till|while|so|by \w+ing)\b.*"
    rf"|(?:{DURATION}|{REPETITION})\b(?= ,|$| (?:and|then|or|until|on|in)\b))"
)
"""A phrase that says how long or how often an action is done, and does not alter which action it is."""
RULES = [
    (re.compile(rf"(?<!\S)(?:{pattern})(?!\S)"), message)
    for pattern, message in (
        (NEGATION, f"is negated ({{match}}); name the change that will happen, {EXAMPLE}"),
        (
            rf"{MAINTENANCE_VERB}|^leave|(?<=and |hen )leave|(?<=, )leave|(?:hold|let)s? .*(?:open|closed|shut|still)$",
            f"asks for a state to last ({{match}}); name the change that would end it, {EXAMPLE}",
        ),
        (ASPECT_VERB, f"names the start or the end of an activity ({{match}}); name the whole change, {EXAMPLE}"),
        (r"or|either", "has alternatives ({match}); give each its own watch"),
        (
            r"before|after|once (?:you|the|it|it's|they)|but|meanwhile|simultaneously|same time|(?:,|then|and) first",
            'orders its actions with {match}; write them in the order in which they happen, joined by "then"',
        ),
        (
            r"if|unless|when|whenever|while|until|till|whether|because|so that|as soon as|as long as|in case|otherwise"
            r"|maybe|perhaps|possibly|optional|optionally|as needed|may|might",
            f"has a condition ({{match}}); name only the change, {EXAMPLE}",
        ),
        (
            rf"{DURATION}(?= ,|$| (?:and|then|on|in|at|with)\b)|{REPETITION}"
            r"|continuously|constantly|rarely|occasionally|later|tonight|tomorrow",
            "has a time or a count ({match}), which is not measured; omit it, or write each repetition as a step",
        ),
        (
            r"almost|nearly|barely|hardly|scarcely|partly|partially|mostly|incompletely|halfway|half (?:way|open|full)"
            r"|partway|part (?:of the )?way|ajar|a (?:little bit|little|bit|crack)(?= ,|$)"
            r"|[\d.]+ ?(?:%|percent)(?= ,|$)"
            r"|slightly (?:open|close|shut|fill)|(?:open|close|shut|fill) (?:(?!and |then |, )\S+ )*slightly"
            r"|unsuccessfully|incorrectly|wrongly|pretend\w*|fail(?:s|ed|ing)?|undo|cancel",
            f"names an incomplete change ({{match}}); name a complete one, {EXAMPLE}",
        ),
        (
            r"^(?:is|are|was|were|has|do(?= (?:you|we|i|they) )|does|did|what|where|which|who|why|how) \S+"
            r"|make sure(?! to)|ensure|verify|confirm",
            'is a question or a check ({match}); name the change that leads to that state, such as "close drawer"',
        ),
    )
]
FOREIGN_WORDS = re.compile(
    r"^\S+ (?:el|la|le|les|los|las|il|lo|gli|un|une|una|uno|du|des|de|het|een|der|das|den|ein|eine|einen|o|os|l'\w+) "
    r"|^\S+ die (?!on|in|to|from|with)\w|\b(?:nicht|niet|pas|kein|keine|nunca|jamais|não|inte|ikke)\b"
)
NEGATED_CLAUSE = re.compile(
    rf"\b(?:{NEGATION}|(?:{MAINTENANCE_VERB})(?! \w+ing\b)|(?:stop|quit) \w+ing)\b"
    r".*?(?=[,.;:!?]|\b(?:but|just|then|so|now)\b|$)"
)


def remove_negated_clauses(text: str) -> str:
    """Return running `text` in lower case, without the words from each negation to the end of its clause."""
    text = normalize_text(text).replace("\u2019", "'")
    return NEGATED_CLAUSE.sub(" ", text)


def check_literal(text: str) -> None:
    """Raise InstructionError unless `text`, in any language, can go to a verifier word for word."""
    normalized_text = normalize_text(text)
    if max(len(text), len(normalized_text)) > MAX_TEXT_LENGTH:
        raise InstructionError(f"is longer than {MAX_TEXT_LENGTH} characters")
    _check_file_name(normalized_text)
    if not any(map(str.isalpha, normalized_text)):
        raise InstructionError(f"has no word; write the change in words, {EXAMPLE}")
    for character in text:
        if unicodedata.category(character) in ("Cc", "Cs") and character not in "\t\n\r":
            raise InstructionError(f"contains the control character {character!r}; remove it")


def check_characters(text: str) -> None:
    """Raise InstructionError if `text` is a file name, or has a symbol or a letter that English does not use."""
    text = normalize_text(text)
    _check_file_name(text)
    for character in text:
        if character.isalpha() and not unicodedata.name(character, "").startswith("LATIN"):
            raise NotEnglishError
        is_symbol = unicodedata.category(character) in ("So", "Cc", "Cs", "Co", "Cn") and character not in "°\t\n\r"
        if is_symbol or character in "¬≠" or (character == "!" and re.match(r"!\w", text)):
            raise InstructionError(f"contains the symbol {character!r}; write it in words, {EXAMPLE}")


def check_words(words: list[str]) -> None:
    """Raise InstructionError if `words` has a negation, a condition, or another construction in RULES."""
    text = " ".join(word.strip("'") for word in words)
    if FOREIGN_WORDS.search(text):
        raise NotEnglishError
    for pattern, message in RULES:
        if match := pattern.search(text):
            raise InstructionError(message.format(match=f'"{match[0].strip(", ")}"'))


def _check_file_name(normalized_text: str) -> None:
    if re.search(r"\w\.(?:change|ya?ml|json|csv|txt|mp4)$", normalized_text):
        raise InstructionError(f"is a file name; write the change in words, {EXAMPLE}")
