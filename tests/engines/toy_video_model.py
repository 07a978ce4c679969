"""A V-JEPA 2 checkpoint with random weights, small enough to export in seconds."""

import numpy as np

FRAME_COUNT = 4
IMAGE_SIZE = 64
WIDTH = 128
TEMPLATE_COUNT = 12


def create_transformers_model():
    """Return transformers' implementation, with one encoder block and one pooler block."""
    import torch
    from transformers import VJEPA2Config, VJEPA2ForVideoClassification

    torch.manual_seed(0)
    config = VJEPA2Config(
        crop_size=IMAGE_SIZE,
        frames_per_clip=FRAME_COUNT,
        hidden_size=WIDTH,
        num_attention_heads=2,
        num_hidden_layers=1,
        num_pooler_layers=1,
        num_labels=TEMPLATE_COUNT,
        pred_num_hidden_layers=1,
    )
    model = VJEPA2ForVideoClassification(config).eval().requires_grad_(False)
    # The default initialization gives nearly uniform attention, which would hide an error in the rotary embedding.
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model


def create_clip(seed=0):
    return np.random.default_rng(seed).integers(256, size=(FRAME_COUNT, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=np.uint8)
