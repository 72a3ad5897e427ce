import numpy as np
import pytest

from tests.launch.readers.support import LoadedInput


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def load_table(tmp_path):
    """Write a table and load it."""

    def load(text, encoding="utf-8", **options):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return LoadedInput(tmp_path / "a.csv", **options)

    return load
