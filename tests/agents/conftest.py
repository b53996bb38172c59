import pytest

from tests.agents import programs


@pytest.fixture(scope="session", autouse=True)
def installed():
    programs.install()
