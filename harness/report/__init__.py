"""Renders verdicts."""
