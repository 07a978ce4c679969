"""Procedural first-person clips of objects changing state, with exact labels."""

import os
import sys

# MuJoCo selects its OpenGL backend on import, and OSMesa needs neither a display nor a GPU.
if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "osmesa")
