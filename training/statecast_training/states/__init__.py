"""Trains and evaluates the state model."""
