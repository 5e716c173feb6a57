"""Starts, pauses, kills and cleans up after runs."""
