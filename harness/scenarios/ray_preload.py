"""What warm starts load for the Ray scenarios. Ray reads some of its settings as it is imported."""

import contextlib
import importlib
import os
from unittest import mock

from .ray_settings import LOCAL

with mock.patch.dict(os.environ, LOCAL):
    for name in ("ray.train.torch", "ray.tune", "ray.dag"):
        importlib.import_module(name)
    # Each of Ray's processes would load these by itself, where they are installed.
    for name in ("ray.dashboard.optional_deps", "pydantic.v1"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
