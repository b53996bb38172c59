import json
import logging
from contextlib import ExitStack

import pytest
from hypothesis import settings

from proxy.observe import log_once
from proxy.server.app import create_app
from proxy.server.connection import protocol
from proxy.settings import Settings
from tests.fake_server import BOS, EOS, FakeServer
from tests.serving import Client, in_thread

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def loggers_as_they_were():
    """A command that runs in this process takes the loggers over, which would blind `caplog`."""
    loggers = [logging.getLogger(name) for name in ("callwright", "uvicorn")]
    before = [(logger.handlers[:], logger.propagate, logger.level) for logger in loggers]
    yield
    for logger, (handlers, propagate, level) in zip(loggers, before, strict=True):
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


@pytest.fixture(autouse=True)
def nothing_logged_yet():
    log_once._logged.clear()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """Starts a proxy with the given settings."""

    def start(fake=None, **options):
        chosen = Settings(**options)
        server = in_thread(create_app(chosen), lifespan="on", http=protocol(chosen))
        return stack.enter_context(Client(stack.enter_context(server), fake))

    return start


@pytest.fixture
def proxy(stack, serve, tmp_path):
    """Starts a fake server that plays `script`, and a proxy in front of it."""

    def start(*script, server=None, kind="llamacpp", **options):
        fake = FakeServer(kind, list(script), **(server or {}))
        if kind in ("sglang", "tgi", "openai"):  # they serve no template
            config = {"chat_template": fake.template, "bos_token": BOS, "eos_token": EOS}
            (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
            fake.location = str(tmp_path)
            options = ({"template": fake.location} if kind == "openai" else {}) | options
        return serve(fake, backend=stack.enter_context(in_thread(fake)), **options)

    return start


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
