"""A ROS 2 bag with a scripted change on two image topics, and a depth topic."""

import numpy as np
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from support.media import create_phase_image, encode_jpeg

TYPE_STORE = get_typestore(Stores.ROS2_HUMBLE)
Image = TYPE_STORE.types["sensor_msgs/msg/Image"]
CompressedImage = TYPE_STORE.types["sensor_msgs/msg/CompressedImage"]
Header = TYPE_STORE.types["std_msgs/msg/Header"]
Time = TYPE_STORE.types["builtin_interfaces/msg/Time"]

START_NS = 500 * 10**9
FRAME_INTERVAL_NS = 50_000_000
# Log times differ from the header stamps, so that a reader which confuses them fails.
LOG_TIME_OFFSET_NS = 10**15


def create_header(stamp_ns):
    return Header(Time(*divmod(stamp_ns, 10**9)), "camera")


def write_bag(path, storage):
    """Write three seconds at 20 frames a second with the `StoragePlugin` `storage`, and return `path`."""
    with Writer(path, version=9, storage_plugin=storage) as bag:
        raw_connection = bag.add_connection("/wrist/image_raw", Image.__msgtype__, typestore=TYPE_STORE)
        jpeg_connection = bag.add_connection("/head/compressed", CompressedImage.__msgtype__, typestore=TYPE_STORE)
        depth_connection = bag.add_connection("/depth", Image.__msgtype__, typestore=TYPE_STORE)
        for index in range(60):
            stamp_ns = START_NS + index * FRAME_INTERVAL_NS
            header = create_header(stamp_ns)
            image = create_phase_image("iiiittttEEEE"[index // 5])
            padded_rows = np.pad(image.reshape(16, -1), ((0, 0), (0, 32)))
            jpeg_data = np.frombuffer(encode_jpeg(image), np.uint8)
            for connection, message in (
                (raw_connection, Image(header, 16, 32, "bgr8", 0, 128, padded_rows.ravel())),
                (jpeg_connection, CompressedImage(header, "bgr8; jpeg compressed bgr8", jpeg_data)),
                (depth_connection, Image(header, 1, 1, "16UC1", 0, 2, np.zeros(2, np.uint8))),
            ):
                content = TYPE_STORE.serialize_cdr(message, message.__msgtype__)
                bag.write(connection, stamp_ns + LOG_TIME_OFFSET_NS, content)
    return path
