"""Reads checkpoints without running their code, or importing torch, and compares them."""
