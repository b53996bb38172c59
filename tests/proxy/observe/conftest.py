from functools import partial

import pytest


@pytest.fixture
def inspected(proxy):
    return partial(proxy, inspector=True)
