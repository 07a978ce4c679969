"""Decides the outcomes of one camera's video."""
