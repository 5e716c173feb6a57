"""Settings for the suites and the tests alike."""

from hypothesis import settings

pytest_plugins = ["pytester"]

# The same examples on every machine, and no deadline for a loaded one to miss.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
