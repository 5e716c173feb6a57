"""Settings for the suites and the tests alike."""

from hypothesis import settings
from hypothesis.internal.conjecture import providers

pytest_plugins = ["pytester"]

# The same examples on every machine, and no deadline for a loaded one to miss.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws constants from whatever modules earlier tests have imported, and has no
# setting for that. The examples would then depend on how xdist deals out the tests.
providers.is_local_module_file = lambda path: False
