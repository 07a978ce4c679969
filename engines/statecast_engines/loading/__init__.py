"""Selects, exports, builds and validates an engine."""
