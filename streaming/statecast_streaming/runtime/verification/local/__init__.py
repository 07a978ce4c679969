"""The default verifier: a video model, the image encoder and a small head, all on this machine."""
