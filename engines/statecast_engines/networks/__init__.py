"""Each network, defined once in torch. A start with a warm cache imports nothing from here."""
