"""The verb table, verb classes, and verb morphology."""

import csv
import re
from importlib.resources import files
from typing import NamedTuple

from statecast_streaming.core.language.lexicon import FUNCTION_WORDS, build_word_set, get_lemmas


class VerbEntry(NamedTuple):
    """A row of verbs.csv. `before` and `after` describe the object's initial and end states."""

    verb: str
    kind: str
    inverse: str
    axis: str
    """One of the state model's `STATE_AXES`, signed by the verb's direction along it (`+open`, `-open`), or empty."""
    before: str
    after: str


VERBS = {
    row["verb"]: VerbEntry(**row) for row in csv.DictReader((files(__package__) / "verbs.csv").read_text().splitlines())
}
TABLE_HEADS = frozenset(verb.split()[0] for verb in VERBS)
"""The table's verbs without their particles."""
SYNONYMS = {
    "shut": "close",
    "switch on": "turn on",
    "switch off": "turn off",
    "place": "put",
    "pick": "pick up",
    "grab": "pick up",
    "grasp": "pick up",
}
"""Verbs that keep their own plain form, and compare equal to another."""
PLACEMENT_VERBS = build_word_set(
    "put place set lay drop throw toss insert hang stack store position stand pour add spoon sprinkle spread drizzle "
    "apply load pack attach plug dump splash"
)
"""Verbs whose first spatial preposition starts the destination."""
MOTION_VERBS = build_word_set(
    "move relocate transfer bring carry return give hand pass slide push pull drag shift turn rotate"
)
"""Verbs whose destination is a direction, or starts with "to"."""
REMOVAL_VERBS = build_word_set("take remove pick lift get grab grasp retrieve fetch unplug")
COLLECTIVE_VERBS = build_word_set("mix combine blend whisk stir beat stack connect separate swap join gather sort tie")
"""Verbs that act on all their objects at once."""
COMMON_NOUNS = build_word_set(
    "water butter juice top spoon brush iron filter light paint toast shell core zest glue screw saw drill dye spray "
    "pit coat whisk lock roll dice switch plug brown pack wrap cover tie zip scoop steam frost season spread mince"
)
"""Verbs of the table that are as likely to be a noun or an adjective."""
PRIMARY_VERBS = (TABLE_HEADS - COMMON_NOUNS) | build_word_set("push slide set grasp release bring rotate use")
"""Words that are a verb wherever a verb is possible."""
# The dictionary lacks these, or lists them only as nouns.
EXTRA_VERBS = build_word_set("julienne cube quarter blitz hoover mop sieve plate squeegee ladle pipe hull")
DERIVED_VERB = re.compile(r"(?:un|de|re|pre|dis)(?P<root>[a-z]{3,})|(?P<base>[a-z]{3,})(?:ize|ise|ify)")


def inflect_verb(verb: str, suffix: str) -> str:
    """Append `suffix`, "ing" or "ed", to the head of `verb` by the regular spelling rules.

    The state model was trained on descriptions made by these rules, so irregular forms are not looked up.
    """
    head, *particle = verb.split()
    if head.endswith("ie") and suffix == "ing":
        head = head[:-2] + "y"
    elif head.endswith("e") and (suffix == "ed" or not head.endswith(("ee", "ye"))):
        head = head[:-1]
    elif re.search("[^aeiou]y$", head) and suffix == "ed":
        head = head[:-1] + "i"
    elif re.fullmatch("(un)?[^aeiou]*[aeiou][^aeiouwxy]", head):
        head += head[-1]
    return " ".join([head + suffix, *particle])


def _map_inflections(heads: frozenset[str]) -> dict[str, str]:
    inflections = {
        form: head
        for head in heads
        for form in (inflect_verb(head, "ing"), inflect_verb(head, "ed"), head + "s", head + "es")
    }
    return inflections | {head: head for head in heads}


TABLE_LEMMAS = _map_inflections(TABLE_HEADS) | {
    "sauté": "saute",
    "sautéing": "saute",
    "sauteing": "saute",
    "fries": "fry",
    "dries": "dry",
    "empties": "empty",
}
_EXTRA_LEMMAS = _map_inflections(EXTRA_VERBS)


def find_verb_lemma(word: str) -> str | None:
    """Return the base form of `word` as an English verb, or None if it cannot be one."""
    if lemma := TABLE_LEMMAS.get(word) or _EXTRA_LEMMAS.get(word):
        return lemma
    if word in FUNCTION_WORDS:
        return None
    lemmas = get_lemmas(word)
    if "VERB" in lemmas:
        return word if word in lemmas["VERB"] else lemmas["VERB"][0]
    if lemmas or not (derived := DERIVED_VERB.fullmatch(word)):
        return None
    if derived["base"]:  # As in "spiralize".
        return word if get_lemmas(derived["base"]) else None
    root_lemma = find_verb_lemma(derived["root"])  # As in "unstaple" and "deseeding".
    if root_lemma is None:
        return None
    return word.removesuffix(derived["root"]) + root_lemma


def get_verb_entry(verb: str) -> VerbEntry:
    """Return the table's row for `verb`, or one derived by rule, which has no axis. A literal's `verb` is empty."""
    verb = verb or "change"
    if verb in VERBS:
        return VERBS[verb]
    if (head_entry := VERBS.get(verb.split()[0])) is not None and not head_entry.axis:
        return head_entry._replace(verb=verb, inverse="")
    participle = inflect_verb(verb, "ed")
    if (opposite := VERBS.get(verb.removeprefix("un"))) is not None:
        return VerbEntry(verb, "other", opposite.verb, "", opposite.after, opposite.before)
    initial_state = participle[len("un") :] if verb.startswith("un") else f"un{participle}"
    return VerbEntry(verb, "other", "", "", initial_state, participle)
