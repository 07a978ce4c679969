"""The verifiers, the frames that they see, and the queue through which streams share them."""
