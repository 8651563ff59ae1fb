import pytest
from servers import Cache


@pytest.fixture
def cache(setup):
    return Cache(cluster=setup == "cluster")


@pytest.fixture
def primary():
    return Cache()
