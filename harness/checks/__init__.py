"""One module for each check. A check arranges runs and returns a verdict."""
