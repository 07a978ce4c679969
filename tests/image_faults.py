"""Image transforms that simulate the faults of cameras and decoders, and changes of lighting."""

import numpy as np
from PIL import Image, ImageFilter

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_engines.pictures import Grid, Layouts
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.ingest.files import read_samples


def read_sample_images(path=SAMPLE_VIDEO_PATH):
    """Four images a second, at the real encoder's size. In the demo clip, the drawer opens from index 12 to 20."""
    layouts = Layouts(16, (Grid(16, 9), Grid(12, 12), Grid(9, 16)))
    return [sample.image for sample in read_samples(path, layouts, 4)]


def create_gain_transform(gain):
    return lambda image: (image * np.array(gain, float)).clip(0, 255).round().astype(np.uint8)


def create_blur_transform(radius):
    return lambda image: np.array(Image.fromarray(image).filter(ImageFilter.GaussianBlur(radius)))


def convert_to_grey(image):
    return np.array(Image.fromarray(image).convert("L").convert("RGB"))


def create_smear_transform(intact_fraction):
    return lambda image: image[np.arange(len(image)).clip(max=round(intact_fraction * len(image)))]


def fill_bottom_third(image):
    result = image.copy()
    result[len(image) * 2 // 3 :] = (0, 135, 0)
    return result


UNUSABLE_IMAGES = {
    "black": (create_gain_transform(0), pb.IMAGE_QUALITY_TOO_DARK),
    "dark": (create_gain_transform(1 / 7), pb.IMAGE_QUALITY_TOO_DARK),
    "overexposed": (create_gain_transform(40), pb.IMAGE_QUALITY_OVEREXPOSED),
    "blank": (lambda image: np.full_like(image, 128), pb.IMAGE_QUALITY_BLANK),
    "blurred": (create_blur_transform(4), pb.IMAGE_QUALITY_BLURRED),
}
CORRUPTIONS = {
    "smeared": create_smear_transform(0.5),
    "mostly smeared": create_smear_transform(0.15),
    "green": fill_bottom_third,
}
LIGHTING_CHANGES = {
    "dimmed": create_gain_transform(1 / 3),
    "brightened": create_gain_transform(1.7),
    "drifted": create_gain_transform(0.97),
    "white balance": create_gain_transform((1.25, 1, 0.7)),
    "infrared": convert_to_grey,
    "soft focus": create_blur_transform(1.3),
}
