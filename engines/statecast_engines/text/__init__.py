"""Embeds phrases with an encoder's text tower."""
