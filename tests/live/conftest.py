"""Servers that several files of live tests share."""

import pytest

from tests.live.servers import GRANITE, SMOLVLM, gguf_file, llama_server, projector_file


@pytest.fixture(scope="session")
def granite_server():
    with llama_server("-m", gguf_file(GRANITE)) as url:
        yield url


@pytest.fixture(scope="session")
def vision_server():
    with llama_server("-m", gguf_file(SMOLVLM), "--mmproj", projector_file()) as url:
        yield url
