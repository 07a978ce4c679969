"""Extracts the changes from one sentence, with a language model or by matching known verbs."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise

from statecast_streaming.core.language import MAX_TEXT_LENGTH, VERBS, Change
from statecast_streaming.core.language.lexicon import FILLERS
from statecast_streaming.core.language.refusals import remove_negated_clauses
from statecast_streaming.core.language.verbs import TABLE_LEMMAS, find_verb_lemma
from statecast_streaming.errors import InvalidInput
from statecast_training.data.footage.excerpts import parse_change_label

type ChatMessages = list[dict[str, str]]
type CompleteChat = Callable[[ChatMessages], str]

# As in the paper, moving an object is not a state change.
MOVEMENT_VERBS = frozenset(
    {"add", "put", "put down", "place", "drop", "throw", "take", "pick up", "pull", "turn", "serve"}
)
NON_OBJECT_WORDS = frozenset(
    {"it", "them", "these", "those", "everything", "up", "is", "are", "was", "will", "you", "we", "i"}
)
OBJECT_START_WORDS = FILLERS | {"it", "them", "these"}
# The prompt is part of each cached reply's key, so editing it invalidates the reply cache.
SYSTEM_PROMPT = (
    "Each message is a line spoken in a how-to video. If the speaker is now visibly changing an object, answer with "
    "the verb and the object. Separate several changes with semicolons. If the line is only talk, or only describes "
    "or moves something, answer none."
)
FEW_SHOT_EXAMPLES = {
    "now I'm going to peel the potatoes": "peel potatoes",
    "hi everyone and welcome back to my channel": "none",
    "you will need two cups of grated cheese": "none",
    "grab your lemon and squeeze it over the top": "squeeze lemon",
    "my grandmother used to bake bread every Sunday": "none",
    "put the bowl to one side": "none",
    "let's open the panel and tighten these screws": "open panel; tighten screws",
    "don't burn the garlic or it turns bitter": "none",
    "the butter goes in the pan and we let it melt": "melt butter",
    "the sliced peppers look beautiful": "none",
    "this really cuts the cost of the job": "none",
    "fold the paper in half like this": "fold paper",
}


def extract_changes_with_model(complete_chat: CompleteChat, sentence: str) -> list[Change]:
    """Return the changes in the model's reply whose verb and noun occur in `sentence`, outside negated clauses."""
    messages = [{"role": "system", "content": SYSTEM_PROMPT}]
    for example_sentence, example_reply in FEW_SHOT_EXAMPLES.items():
        messages.append({"role": "user", "content": example_sentence})
        messages.append({"role": "assistant", "content": example_reply})
    messages.append({"role": "user", "content": sentence})
    reply = complete_chat(messages)
    words = _split_affirmative_words(sentence)
    lemmas = {find_verb_lemma(word) for word in words}
    singular_words = {word.rstrip("s") for word in words}
    # An unknown word counts as a verb only if an object follows it: "sand the board", but not "ten minutes".
    transitive_lemmas = {
        find_verb_lemma(word) for word, next_word in pairwise(words) if next_word in OBJECT_START_WORDS
    }
    return [
        change
        for change in _parse_state_changes(re.split(r"[;\n]", reply))
        if change.verb.partition(" ")[0] in (lemmas if change.verb in VERBS else transitive_lemmas)
        and change.noun.split()[-1].rstrip("s") in singular_words
    ]


def extract_changes_by_verb(sentence: str) -> list[Change]:
    """Return each known verb of `sentence`, with the next word that could be its object. This is the baseline."""
    words = _split_affirmative_words(sentence)
    phrases = []
    for index, word in enumerate(words):
        verb = TABLE_LEMMAS.get(word, word)
        later_words = words[index + 1 :]
        if later_words and f"{verb} {later_words[0]}" in VERBS:
            particle, *later_words = later_words
            verb = f"{verb} {particle}"
        noun = next((later_word for later_word in later_words if later_word not in FILLERS), None)
        if verb in VERBS and noun:
            phrases.append(f"{verb} {noun}")
    return _parse_state_changes(phrases)


def _split_affirmative_words(sentence: str) -> list[str]:
    return re.findall(r"[^\W_]+", remove_negated_clauses(sentence).lower())


def _parse_state_changes(phrases: Iterable[str]) -> list[Change]:
    """Return the distinct state changes among `phrases`, in their order."""
    changes = []
    for phrase in phrases:
        with suppress(InvalidInput):  # The phrase is not a change, such as "none".
            changes.append(parse_change_label(phrase[:MAX_TEXT_LENGTH]))
    return [
        change
        for change in dict.fromkeys(changes)
        if change.verb not in MOVEMENT_VERBS and change.entry.kind != "none" and change.noun not in NON_OBJECT_WORDS
    ]
