"""Stored results of a training, the bounds that its seeds give, and their history."""
