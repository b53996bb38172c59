"""The Vercel AI SDK refers to earlier output by its id, or carries reasoning back sealed."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from proxy.server.app import create_app
from proxy.settings import Settings
from tests.agents.programs import FOLDER
from tests.agents.sandbox import sealed
from tests.fake_server import FakeServer
from tests.samples import THINKING_TEMPLATE, hermes
from tests.serving import in_thread

CALL = "<think>I need the weather.</think>" + hermes("get_weather", {"city": "Oslo"})
ANSWER = "Snow falls in Oslo."
STATELESS = json.dumps({"store": False})
# A script, and its arguments after the proxy's address.
WAYS = {
    "whole": ("ai_sdk.mjs", "whole", "{}"),
    "streamed": ("ai_sdk.mjs", "streamed", "{}"),
    "whole, with no store": ("ai_sdk.mjs", "whole", STATELESS),
    "streamed, with no store": ("ai_sdk.mjs", "streamed", STATELESS),
}


def run_loop(script, *arguments):
    replies = [CALL, f"<think>Now I know.</think>{ANSWER}"]
    fake = FakeServer(script=replies, template=THINKING_TEMPLATE)
    store = {"store": "off"} if STATELESS in arguments else {}
    with in_thread(fake) as backend:
        # With replay on, the reasoning would come back even if the client had not sent it.
        settings = Settings(backend=backend, replay=False, warm_cache=False, **store)
        with in_thread(create_app(settings), settings.port, lifespan="on") as url:
            ended = subprocess.run(["node", script, url, *arguments], stdout=subprocess.PIPE)
    return ended.stdout.decode(), [seen.prompt for seen in fake.seen]


def run_loops(installed):
    shutil.copy(Path(__file__).with_name("ai_sdk.mjs"), ".")
    Path("node_modules").symlink_to(installed / "node_modules")
    return {name: run_loop(*way) for name, way in WAYS.items()}


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    return sealed(tmp_path_factory.mktemp("ai-sdk"), run_loops, FOLDER)


@pytest.mark.parametrize("way", WAYS)
def test_a_tool_loop_keeps_its_reasoning(loops, way):
    printed, (first, second) = loops[way]
    assert printed == f"{ANSWER}\n"
    assert second.startswith(first + CALL)
    assert "It is snowing in Oslo." in second
