"""Speed and memory, each measured beside its reference in one run. See docs/performance.md."""
