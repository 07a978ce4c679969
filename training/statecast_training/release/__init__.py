"""Produces the shipped weights and the demo clip."""
