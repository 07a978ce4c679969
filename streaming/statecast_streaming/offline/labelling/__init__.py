"""Gives each episode of a data set one outcome for each watch."""
