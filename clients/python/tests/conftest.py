import pytest
from servers import Cache


@pytest.fixture
def primary():
    return Cache()
