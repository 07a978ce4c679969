"""Readers that the training commands share, and the rules that keep training and evaluation data apart."""
