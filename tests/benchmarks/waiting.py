"""The tokens that a user waits for, on a real llama-server's own route and through callwright.

python -m tests.benchmarks.waiting [--memory hybrid ...] [--server "-np 1"] [--proxy "--workers 2"]

The models are toys and the texts are made up. The counts are the server's own, from the moment of a
request to the end of its reply. Each route has a new server, and the user pauses until it is idle.
"""

import argparse
import itertools
import random
import shlex
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import httpx

from tests.live import llama_cpp, toys
from tests.live.servers import QUIET
from tests.samples import tool, user
from tests.serving import Client, callwright, free_port, in_process

MARGIN = 64  # tokens
ROUTES = ("own route", "callwright")
THE_TRADE = "A task's answer is asked for again, after warming"
LATER_TURN = "The user's next turn after a task of four steps"
RESTARTED = "A new chat, after a restart and a pause"
RESTORED = "A new chat at once after a restart, with --slot-save-path"
# At these a prompt parts where none has before, so only full attention can resume there.
FIRST_PARTINGS = (
    "The end of that question is edited",
    "A date changes late in the system prompt",
)
# With no pause, the server has only the first of a long task's checkpoints.
UNPAUSED = "A new chat at once after 20 steps"
UNPAUSED_AND_PARTED = "The same, where projects have parted in the system prompt"
TRADES = (THE_TRADE, UNPAUSED_AND_PARTED)
SYSTEM_TOKENS = 3400

_WORDS = "salt wood rice wool coal wine tea iron ship road town field came went sold kept".split()  # noqa: SIM905
_PAUSE_SECONDS = 0.7  # of quiet, after which no warming begins any more
_RESTART_SECONDS = 3  # in which callwright notices a restart


class ToyServer:
    """llama-server on a port that it keeps when it is restarted."""

    def __init__(self, model, *flags, program=None):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._command = [program or llama_cpp.server(), "--port", port, "--metrics", "--no-warmup"]
        self._command += ["-m", model, "-c", 65536, "-t", 1, *flags]
        self._running = ExitStack()
        self._client = httpx.Client(base_url=self.url, timeout=60, verify=False)

    def __enter__(self):
        self._running.enter_context(in_process(self._command, f"{self.url}/health", **QUIET))
        return self

    def __exit__(self, *_):
        self._running.close()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def tokens_read(self):
        lines = self._client.get("/metrics").text.splitlines()
        (line,) = (line for line in lines if line.startswith("llamacpp:prompt_tokens_total"))
        return round(float(line.split()[1]))

    def wait_until_idle(self, seconds=_PAUSE_SECONDS):
        last, since = None, time.monotonic()
        while time.monotonic() - since < seconds:
            slots = self._client.get("/slots").json()
            tasks = [slot.get("id_task") for slot in slots]
            if tasks != last or any(slot["is_processing"] for slot in slots):
                last, since = tasks, time.monotonic()
            time.sleep(0.05)


def prose(seed, tokens):
    """A word and a full stop are a token each."""
    draw = random.Random(seed)
    sentences = (" ".join(draw.choices(_WORDS, k=9)) + "." for _ in range(tokens // 10))
    return " ".join(sentences)


def system(seed, date="2031-03-14"):
    text = f"{prose(seed, SYSTEM_TOKENS - 30)}\nToday is {date}.\n{prose('rules', 20)}"
    return {"role": "system", "content": text}


@dataclass
class User:
    server: ToyServer
    client: Client
    waited: dict = field(default_factory=dict)  # tokens, by the name of the move

    def send(self, move, messages, *, calls=False, **fields):
        """Gives the history with the reply. Moves of one name add up, and None is not counted."""
        fields |= toys.calling() if calls else {}
        body = {"model": "toy", "messages": messages, "temperature": 0, **fields}
        before = self.server.tokens_read()
        response = self.client.post("/v1/chat/completions", json=body)
        read = self.server.tokens_read() - before
        assert response.status_code == 200, response.text
        usage = response.json()["usage"]
        told = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        assert told <= read, f"{told} tokens are said to have been read, and {read} were"
        if move:
            self.waited[move] = self.waited.get(move, 0) + read
        message = response.json()["choices"][0]["message"]
        assert bool(message.get("tool_calls")) == calls, message
        return [*messages, message]

    def task(self, first_move, messages, pages, *, tokens=500, later_moves=None, pause=True):
        """The model reads so many pages, and answers."""
        fields = {"tools": [toys.NEXT_PAGE]}
        messages = self.send(first_move, messages, calls=True, **fields)
        for number in range(1, pages + 1):
            call = messages[-1]["tool_calls"][0]["id"]
            page = {"role": "tool", "tool_call_id": call, "content": prose(len(messages), tokens)}
            messages = self.send(later_moves, [*messages, page], calls=number < pages, **fields)
        if pause:
            self.server.wait_until_idle()
        return messages


def chats(one):
    head, long = system("chat"), prose("long", 900)
    one.send("The first chat, with a system prompt of 3,400", [head, user(prose(1, 20))])
    one.send("A new chat, with a question of 20", [head, user(prose(2, 20))])
    one.send("A new chat, with a question of 900", [head, user(long)])
    one.send("Its reply is asked for again", [head, user(long)])
    one.send(FIRST_PARTINGS[0], [head, user(f"{long} Be brief.")])
    one.send("It is edited there again", [head, user(f"{long} Take your time.")])
    history = one.send("The whole question is replaced", [head, user(prose(3, 900))])
    one.send("A second turn, of 900", [*history, user(prose(4, 900))])
    one.send("That message is replaced", [*history, user(prose(5, 900))])
    one.send(FIRST_PARTINGS[1], [system("chat", "2031-03-15"), user(long)])
    one.send("It changes a second time", [system("chat", "2032-01-01"), user(long)])


def shuffled_tools(one):
    tools = [tool(word, description=prose(word, 100)) for word in _WORDS[:8]]
    head = {"role": "system", "content": prose("tools", 500)}
    one.send(None, [head, user(prose(6, 20))], tools=tools)
    one.send("The same tools in another order", [head, user(prose(7, 20))], tools=tools[::-1])


def tasks(one):
    head, fields = system("agent"), {"tools": [toys.NEXT_PAGE]}
    steps = "Four steps of a task, each with a result of 500"
    history = one.task(None, [head, user(prose(8, 20))], 4, later_moves=steps)
    history = one.task(LATER_TURN, [*history, user(prose(9, 20))], 2)
    one.send(THE_TRADE, history[:-1], **fields)


def two_conversations(one):
    """The second begins before the first has been warmed, and has much of its head."""
    fields = {"tools": [toys.NEXT_PAGE]}
    shared = prose("both", 1000)
    older = [{"role": "system", "content": shared}, user(prose(10, 20))]
    older = one.send(None, older, calls=True, **fields)
    older[-1]["reasoning_content"] = prose("thoughts", 2500)  # so that warming shortens it much
    call = older[-1]["tool_calls"][0]["id"]
    page = {"role": "tool", "tool_call_id": call, "content": prose("page", 300)}
    one.send(None, [*older, page], **fields)
    newer = [{"role": "system", "content": shared}, user(prose(11, 3000))]
    newer = one.send(None, newer, **fields)
    one.server.wait_until_idle()
    move = "Back to the later of two conversations, after a pause"
    one.send(move, [*newer, user(prose(12, 20))], **fields)


def long_session(one):
    head = system("long")
    one.task(None, [head, user(prose(13, 300))], 20, tokens=30, pause=False)
    one.send(UNPAUSED, [head, user(prose(14, 20))], tools=[toys.NEXT_PAGE])


def long_sessions(one, lengths=(20, 40, 100)):
    """An agent's system prompt names its project. Each move follows a session of its own."""
    fields, seeds = {"tools": [toys.NEXT_PAGE]}, itertools.count(100)

    def opening(project):
        text = f"{prose('work', 2500)}\nThe project is {project}.\n{prose('habits', 900)}"
        return [{"role": "system", "content": text}, user(prose(next(seeds), 300))]

    def session(steps, pause=True):
        """Gives the history before its last message."""
        history = one.send(None, opening("harbour"), **fields)
        one.task(None, [*history, user(prose(next(seeds), 100))], steps, tokens=30, pause=pause)
        return history

    for project in ("market", "station"):
        one.send(None, opening(project), **fields)
    for steps in lengths:
        edited = [*session(steps), user(prose(next(seeds), 100))]
        one.send(f"After {steps} steps and a pause, the last message is replaced", edited, **fields)
        session(steps)
        one.send(f"After {steps} steps and a pause, a new chat", opening("harbour"), **fields)
        session(steps)
        one.send(f"After {steps} steps and a pause, another project", opening(steps), **fields)
    session(20, pause=False)
    one.send(UNPAUSED_AND_PARTED, opening("harbour"), **fields)


def restart(one, move=RESTARTED):
    head = system("restart")
    for seed in (15, 16):
        one.send(None, [head, user(prose(seed, 20))])
    one.server.restart()
    if move == RESTARTED:
        one.server.wait_until_idle(_RESTART_SECONDS)
    one.send(move, [head, user(prose(17, 20))])


SCENES = (chats, shuffled_tools, tasks, two_conversations, long_session, long_sessions, restart)


@contextmanager
def user_of(route, server, proxy_flags=()):
    with ExitStack() as running:
        url = running.enter_context(server).url
        if route == "callwright":
            serving = callwright("--backend", url, *proxy_flags, stderr=subprocess.DEVNULL)
            url, _ = running.enter_context(serving)
        # On a new connection each request may reach another worker.
        client = running.enter_context(Client(url, timeout=120))
        client.headers["connection"] = "close"
        yield User(server, client)


def measure(memory, route, scenes=SCENES, server_flags=(), proxy_flags=(), *, files=True):
    model = toys.toy_file(memory)
    with user_of(route, ToyServer(model, *server_flags), proxy_flags) as one:
        for scene in scenes:
            scene(one)
    if not files:
        return one.waited
    with tempfile.TemporaryDirectory() as folder:
        server = ToyServer(model, *server_flags, "--slot-save-path", folder)
        with user_of(route, server, proxy_flags) as other:
            restart(other, RESTORED)
    return one.waited | other.waited


def shortfalls(waited):
    """`waited` has the moves of each memory and route."""
    for (memory, route), moves in waited.items():
        if route != "callwright":
            continue
        own, full = waited[memory, "own route"], waited.get(("full", route), moves)
        for move, tokens in moves.items():
            if move not in TRADES and tokens > own[move] + MARGIN:
                yield f"{memory}: {move}: {tokens}, and {own[move]} on the own route"
            if (
                move not in (*FIRST_PARTINGS, UNPAUSED, UNPAUSED_AND_PARTED)
                and tokens > full[move] + MARGIN
            ):
                yield f"{memory}: {move}: {tokens}, and {full[move]} with full attention"
            if move == LATER_TURN and tokens * 10 > own[move]:
                yield f"{memory}: {move}: {tokens} is more than a tenth of {own[move]}"
            if move in (RESTARTED, RESTORED) and tokens > SYSTEM_TOKENS // 20:
                yield f"{memory}: {move}: {tokens} is more than 5% of the system prompt"


def print_table(waited):
    print("| Tokens waited for |", " | ".join(", ".join(column) for column in waited), "|")
    print("|---" * (len(waited) + 1) + "|")
    for move in next(iter(waited.values())):
        print(f"| {move} |", " | ".join(f"{moves[move]:,}" for moves in waited.values()), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", nargs="+", choices=toys.MEMORIES, default=toys.MEMORIES)
    parser.add_argument("--server", type=shlex.split, default=[], help="llama-server's flags")
    parser.add_argument("--proxy", type=shlex.split, default=[], help="callwright's flags")
    args = parser.parse_args()
    waited = {
        (memory, route): measure(memory, route, SCENES, args.server, args.proxy)
        for memory in args.memory
        for route in ROUTES
    }
    print_table(waited)
    raise SystemExit("\n".join(shortfalls(waited)) or None)


if __name__ == "__main__":
    main()
