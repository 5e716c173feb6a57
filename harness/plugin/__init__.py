"""The pytest plugin. It imports neither torch nor Ray."""
