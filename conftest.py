"""Settings for the suites and the tests alike."""

import contextlib

pytest_plugins = ["pytester"]

# The suites run without Hypothesis.
with contextlib.suppress(ImportError):
    from hypothesis import settings

    # The same examples on every machine, and no deadline for a loaded one to miss.
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")
