"""Tokens, permissions and TLS certificates."""
