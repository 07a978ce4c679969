"""Trains and evaluates the models."""
