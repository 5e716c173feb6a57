"""A comparison of logs as data for JSON."""

from typing import Any

from .comparison import Comparison


def details(comparison: Comparison) -> dict[str, Any]:
    return {
        "kind": "logs",
        "series": {
            pair.name: {
                "points": len(pair.steps),
                "differing": pair.differing,
                "first_step": pair.first_step,
                "trend": pair.trend if pair.differing else None,
                "largest_distance": float(pair.distances(slice(pair.onset, None)).max())
                if pair.differing
                else None,
            }
            for pair in comparison.pairs
        },
        "lines_compared": comparison.lines_compared,
        "set_aside": comparison.selection.set_aside
        | dict.fromkeys(comparison.unpaired, "no common step"),
        "logs": [_details_of(comparison, side) for side in range(len(comparison.logs))],
    }


def _details_of(comparison: Comparison, side: int) -> dict[str, Any]:
    log, span = comparison.logs[side], comparison.spans[side]
    return {
        "format": log.format,
        "first_step": int(span[0]),
        "last_step": int(span[-1]),
        "only_series": comparison.own_series(side),
        "only_steps": len(comparison.own_steps(side)),
        "missing_steps": sum(len(lack.steps) for lack in comparison.lacks if lack.log is log),
        "restarts": [resumed for _, resumed in comparison.restarts[side]],
    }
