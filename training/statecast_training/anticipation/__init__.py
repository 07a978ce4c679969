"""Trains and evaluates the anticipator on tables of timed actions."""
