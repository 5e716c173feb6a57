"""Ordinary training scripts. None of them knows that it is being checked."""
