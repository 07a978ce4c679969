"""Retrieves similar moments from videos, and compares how objects change."""
