import numpy as np
import pytest

from knowtrace.data.reading import read_log


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    return lambda content, **options: read_log(save(content), **options)


@pytest.fixture(scope="session")
def assert_same():
    def assert_same(log, other):
        for name in ("learner_names", "question_names", "concept_names"):
            assert getattr(log, name).to_list() == getattr(other, name).to_list(), name
        for name in (
            "offsets",
            "question",
            "concept_sets",
            "concept_set",
            "correct",
            "time",
            "bundle",
            "fold",
        ):
            np.testing.assert_array_equal(getattr(log, name), getattr(other, name), name)
        assert log.clock_has_seconds == other.clock_has_seconds

    return assert_same
