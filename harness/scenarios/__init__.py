"""The five built-in scenarios: training scripts, their declarations and their data."""
