"""Aligns two traces and finds their first difference."""
