"""Runs the core: model loading, commands, the encoder's scheduler, `StreamActor`, and the chat API client."""
