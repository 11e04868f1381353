import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The directory of external reference posteriors, which is named by BAYESREG_REFERENCE."""
    directory = os.environ.get("BAYESREG_REFERENCE")
    if directory and Path(directory).is_dir():
        return Path(directory)
    if os.environ.get("CI") == "true":
        pytest.fail("BAYESREG_REFERENCE must name the directory of reference cases.")
    return pytest.skip("BAYESREG_REFERENCE does not name the directory of reference cases.")
