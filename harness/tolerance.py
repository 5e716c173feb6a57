"""How far apart two values from files may be."""

from typing import Any, NamedTuple

import numpy as np


class Tolerance(NamedTuple):
    rtol: float = 0.0
    atol: float = 0.0

    def allowed(self, a: Any, b: Any) -> Any:
        """For two numbers, or for two arrays element by element."""
        return self.atol + self.rtol * np.maximum(abs(a), abs(b))


EXACT = Tolerance()
