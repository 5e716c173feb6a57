"""What warm starts load for the Ray scenarios. Ray reads some of its settings as it is imported."""

import importlib
import os
from unittest import mock

from .ray_settings import LOCAL

with mock.patch.dict(os.environ, LOCAL):
    for name in ("ray.train.torch", "ray.tune"):
        importlib.import_module(name)
