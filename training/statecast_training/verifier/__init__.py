"""Fits and evaluates the head of the local verifier."""
