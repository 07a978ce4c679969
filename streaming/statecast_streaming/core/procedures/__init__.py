"""Procedures, and the progress through their steps."""
