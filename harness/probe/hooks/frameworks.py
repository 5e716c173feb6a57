"""What the hooks on frameworks share: the metrics they report, and errors that end their loops."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ...trace.events import ERROR, Error, Metrics
from ..runtime import current, life
from ..runtime.patching import Original

if TYPE_CHECKING:
    from ..recorder.steps import StepRecorder


def run_loop(original: Original, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except Exception as error:
        # The script may swallow it and exit with status 0.
        details: Error = {"error": life.error_text(error)}
        _tell(lambda training: training.event(ERROR, details))
        raise


def report(metrics: Any) -> None:
    if metrics and isinstance(metrics, Mapping):
        _tell(lambda training: training.reported(lambda: _numbers(metrics)))


def _numbers(metrics: Mapping[Any, Any]) -> Metrics:
    from ..state.numbers import as_number

    numbers = {str(name): as_number(value) for name, value in metrics.items()}
    return {"values": {name: value for name, value in numbers.items() if value is not None}}


def _tell(action: Callable[["StepRecorder"], None]) -> None:
    # Ray's own processes get here too, and must not be made to import torch.
    if current.recording and "torch" in sys.modules:
        from ..recorder.process import observe
        from ..recorder.updates import settle

        settle()
        observe(action)
