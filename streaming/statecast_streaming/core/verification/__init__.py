"""The second stage of the cascade, as the core sees it: when to ask a verifier, and what its answers mean."""
