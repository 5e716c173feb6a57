"""Hooks on Lightning, under both of its package names."""

from typing import Any

from ...trace.evidence import Evidence
from ..runtime.barrier import safely
from ..runtime.patching import Original, around
from ..runtime.registry import Patch
from .frameworks import report, run_loop


def _collect_metrics(original: Original, connector: Any, *args: Any, **kwargs: Any) -> Any:
    before = safely(_metrics, connector)
    result = original(connector, *args, **kwargs)
    if before is not None and (after := safely(_metrics, connector)):
        report({name: value for name, value in after.items() if before.get(name) is not value})
    return result


def _metrics(connector: Any) -> dict[str, Any]:
    # The public property would compute metrics, and make the ranks talk to each other.
    return dict(connector._callback_metrics)


def _patches(package: str) -> list[Patch]:
    module = f"{package}.trainer.connectors.logger_connector.logger_connector"
    connector = f"{module}:_LoggerConnector|LoggerConnector"  # the second in Lightning 1.9
    collect, reads = around(_collect_metrics), [f"{connector}._callback_metrics"]
    return [
        Patch(f"{connector}.on_batch_end", Evidence.METRICS, collect, reads),
        Patch(f"{connector}.on_epoch_end", Evidence.METRICS, collect, reads),
        Patch(f"{package}:Trainer.fit", Evidence.ERRORS, around(run_loop)),
    ]


PATCHES = [*_patches("lightning.pytorch"), *_patches("pytorch_lightning")]
