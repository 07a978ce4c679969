"""Video input. Files, ROS bags, pushed frames and WebRTC tracks all become `sampling.Sample`s.

Every source takes the same steps: `decoding` gives frames, `timeline` gives each an offset, `sampling` selects those to
analyse, and `scaling` converts them to the encoder's input size.
"""
