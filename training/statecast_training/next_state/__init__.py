"""Trains and evaluates the next-state adapter."""
