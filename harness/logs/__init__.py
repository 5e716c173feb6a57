"""Reads training logs, aligns them by step, and says what their differences suggest."""
