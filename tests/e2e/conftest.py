import pytest

from support.fleet import Fleet, split_workers


@pytest.fixture(scope="session")
def start(build_dir, default_model, tmp_path_factory):
    """Starts a fleet that serves the real default checkpoint."""

    def start(workers, **more):
        return Fleet(build_dir, tmp_path_factory.mktemp("fleet"), default_model, workers, **more)

    return start


@pytest.fixture(scope="session")
def split(start):
    """A prefill and a decode worker, shared by the tests that do them no harm."""
    with start(split_workers()) as fleet:
        yield fleet


@pytest.fixture(scope="session")
def colocated(start):
    with start([{"name": "w0"}]) as fleet:
        yield fleet
