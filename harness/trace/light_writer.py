"""Writes the records of a process in a light recording."""

from collections.abc import Sequence
from typing import Any

from .frames import LIGHT_FORMAT
from .light import END_TABLES, LIGHT_ROW, Watch
from .records import Step
from .tensors import Layout, Tensors
from .writer import TraceWriter


class LightWriter(TraceWriter):
    _format = LIGHT_FORMAT

    def _forget(self) -> None:
        super()._forget()
        self._watches: dict[tuple[Layout, frozenset[str]], int] = {}

    def watch_number(self, watch: Watch) -> int:
        if (key := (watch.layout, watch.few)) not in self._watches:
            self._watches[key] = len(self._watches)
            layout = self._layout_number(watch.layout)
            self._append({"type": "watch", "layout": layout, "few": sorted(watch.few)})
        return self._watches[key]

    def light_steps(self, rows: Sequence[tuple[Any, ...]]) -> None:
        """Each has the fields of `LIGHT_ROW`."""
        number, turn, time, *_ = rows[-1]
        fields = {"type": "light", "number": number, "turn": turn, "time": time}
        self._append(fields, b"".join([LIGHT_ROW.pack(*row) for row in rows]))

    def waiting(self) -> None:
        """Steps follow that are written late. A trace that ends here has lost them."""
        self._append({"type": "waiting"})

    def end_state(self, state: Step) -> None:
        tables: list[Tensors] = [getattr(state, name) for name in END_TABLES]
        layouts = [self._layout_number(each.layout) for each in tables]
        fields = {"layouts": layouts, "rng": state.rng, "rng_variables": state.rng_variables}
        self._append({"type": "state", **fields}, b"".join(table.packed for table in tables))
