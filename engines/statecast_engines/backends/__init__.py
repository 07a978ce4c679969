"""The implementations of `Engine`."""
