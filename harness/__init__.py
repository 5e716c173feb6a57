"""Reproducibility and regression checks for PyTorch training."""
