"""The changes that can be recognised with no watch set."""

from statecast_streaming.core.language import Change

NOUNS_BY_VERBS = {
    ("open", "close"): (
        "drawer, cabinet, door, fridge, microwave, oven, dishwasher, bin, box, laptop, book, jar, kettle"
    ),
    ("fold", "unfold"): "towel, cloth, shirt, paper",
    ("chop",): "cucumber, tomato, onion, carrot, pepper, garlic, herbs",
    ("slice",): "bread, cheese, apple, lemon, meat",
    ("peel",): "banana, orange, potato, onion",
    ("fill",): "glass, cup, bowl, pot",
    ("fry",): "egg, meat",
    ("melt",): "butter, chocolate",
    ("switch on", "switch off"): "lamp, stove, tap",
    ("wipe",): "whiteboard",
}
VOCABULARY = [
    Change(verb, noun) for verbs, nouns in NOUNS_BY_VERBS.items() for noun in nouns.split(", ") for verb in verbs
]
