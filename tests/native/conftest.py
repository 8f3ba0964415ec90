from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build_directory():
    path = Path(__file__).parents[2] / "build" / "cmake"
    if not path.exists():
        pytest.skip("needs an editable install, as `make test` makes")
    return path
