"""llama-server's slots: reading a prompt into one, their checkpoints, and their files.

A model with recurrent layers or a sliding window can resume a prompt only at a checkpoint. On the
raw route the server makes two for each request: one four tokens before the prompt's end, and one a
micro-batch before that. The chat route adds one at the user's message. The server pauses at each,
which shows in the progress that it reports.
"""

from contextlib import aclosing
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from parsers.markup import MARKER
from proxy.backends import fields
from proxy.backends.base import Completion, PromptProgress, ReportProgress
from proxy.backends.fields import Record
from proxy.backends.llamaswap import UpstreamLink
from proxy.backends.remote import RemoteBackend, StreamCutError
from proxy.errors import NotReadyError

# In tokens before a prompt's end. The second holds unless the server has another `--ubatch-size`.
LATE_CHECKPOINT = 4
USUAL_EARLY_CHECKPOINT = 516

_TRIFLE = 64  # tokens that nobody would miss, such as those of a probe
_NONSENSE = "Quill 7 under marmalade; if the oboe"
_SCORES_IN_A_FINGERPRINT = 4
_LONGEST_HEADER = 16  # tokens before a message's text
_BLANK = "Qzblank"  # in place of a message's text
_CHAT_ROUTE = "/v1/chat/completions?autoload=false"


@dataclass(frozen=True)
class ModelProcess:
    """The server's process for one model. All that it has read is lost with it."""

    path: str  # of the model's file
    marker: str  # each process draws its own
    slots: int  # 0 if it does not say


@dataclass(frozen=True)
class SlotRead:
    tokens: int  # that the slot now holds
    cached: int  # of those, how many it had before
    pauses: tuple[int, ...] = ()  # the counts of tokens at which a batch ended
    slot: int = -1  # if it says


class Slots:
    def __init__(self, backend: RemoteBackend) -> None:
        self._backend = backend
        self._link = backend.link
        # What the latest requests have shown, by model.
        self.makes_checkpoints: dict[str, bool] = {}
        self.early_checkpoint: dict[str, int] = {}
        self._processes: dict[str, ModelProcess] = {}

    def observe(self, model: str, pauses: list[int], progress: Record) -> None:
        """Takes in each report of a request's progress. `pauses` is that request's own."""
        total, cached = fields.count(progress, "total"), fields.count(progress, "cache")
        pauses.append(fields.count(progress, "processed"))
        if pauses[-1] < total or total - cached <= LATE_CHECKPOINT:
            return
        self.makes_checkpoints[model] = total - LATE_CHECKPOINT in pauses
        earlier = [pause for pause in pauses if cached < pause < total - LATE_CHECKPOINT]
        if earlier and self.makes_checkpoints[model]:
            self.early_checkpoint[model] = total - earlier[-1]

    async def process(self, model: str) -> ModelProcess | None:
        """None while the model is not loaded. Asking loads nothing."""
        props = await self._props(model) if await self._link.is_running() else {}
        self._processes.pop(model, None)
        if props and not props.get("is_sleeping"):
            path, marker = fields.text(props, "model_path"), fields.text(props, "media_marker")
            self._processes[model] = ModelProcess(path, marker, fields.count(props, "total_slots"))
        return self._processes.get(model)

    async def poll(self, model: str) -> ModelProcess | None:
        """As `process`, but it keeps no model from being unloaded for being idle."""
        known = self._processes.get(model)
        if known and isinstance(self._link, UpstreamLink) and await self._link.is_running():
            return known
        return await self.process(model)

    async def load(self, model: str) -> None:
        """For a turn, which would load the model anyway."""
        await self._link.fetch("/tokenize", {"model": model, "content": ""}, slow=True)

    async def has_files(self, model: str) -> bool:
        """With `--slot-save-path` it refuses an unknown action, and without it the whole route."""
        refused = await self._link.fetch("/slots/0?action=none&autoload=false", {"model": model})
        return refused.status_code == 400

    async def is_unused(self, model: str) -> bool | None:
        """Whether it has read nothing of note since it started. None if it does not say."""
        response = await self._link.fetch(f"/slots?{_if_loaded(model)}", slow=True)
        if response.status_code != 200:
            return None
        slots = fields.tables(fields.decode(b'{"slots":%b}' % response.content), "slots")
        # A slot that was used and is empty has put its text aside.
        sizes = [fields.count(slot, "n_prompt_tokens") for slot in slots if "id_task" in slot]
        return all(0 < size <= _TRIFLE for size in sizes)

    async def read(
        self,
        request: Completion,
        tokens: list[int] | None = None,
        report: ReportProgress | None = None,
    ) -> SlotRead:
        """Has the server read the prompt, or `tokens` in its place, and write nothing."""
        if not request.may_load and not await self._backend.is_loaded(request):
            raise NotReadyError(f"the backend has not loaded {request.model}")
        body = await self._backend.body(request, 0) | {"n_predict": 0}
        if tokens:
            body["prompt"] = tokens
        pauses: list[int] = []
        async with aclosing(self._link.records(self._backend.route(request), body)) as records:
            async for record in records:
                if progress := fields.table(record, "prompt_progress"):
                    self.observe(request.model, pauses, progress)
                    if report:
                        await report(PromptProgress.of(progress))
                elif fields.flag(record, "stop"):
                    return _slot_read(record, pauses)
        raise StreamCutError("the backend's stream ended before it had read the prompt")

    async def as_chat(self, request: Completion, head: int) -> list[Record] | None:
        """A system and a user message that the server's template turns into just this prompt."""
        parts = (await self._rendered(request, _messages(_BLANK, _BLANK))).split(_BLANK)
        if len(parts) != 3 or not MARKER.search(parts[1]) or not (end := MARKER.search(parts[2])):
            return None
        system = replace(request, prompt=request.prompt[:head]).without_bos()
        user = request.prompt[head:].rpartition(parts[2][: end.end()])[0]
        messages = _messages(system.removeprefix(parts[0]).removesuffix(parts[1]), user)
        rendered = await self._rendered(request, messages)
        # What differs after the last checkpoint costs nothing.
        is_same = rendered and request.without_bos().startswith(rendered[:-LATE_CHECKPOINT])
        return messages if is_same else None

    async def read_chat(
        self, request: Completion, messages: list[Record], head: int, report: ReportProgress | None
    ) -> SlotRead:
        """As `read`, on the chat route. Its only pause is that at the user's message, if any."""
        start = len(await self.tokens(replace(request, prompt=request.prompt[:head])))
        body = await self._backend.body(request, 0) | {"n_predict": 0, "messages": messages}
        del body["prompt"]
        pauses: list[int] = []
        last: Record = {}
        async with aclosing(self._link.records(_CHAT_ROUTE, body)) as records:
            async for record in records:
                if progress := fields.table(record, "prompt_progress"):
                    last = progress
                    pauses.append(fields.count(progress, "processed"))
                    if report:
                        await report(PromptProgress.of(progress))
        total, cached = fields.count(last, "total"), fields.count(last, "cache")
        if not pauses or pauses[-1] < total:
            raise StreamCutError("the backend's stream ended before it had read the prompt")
        at_user = [pause for pause in pauses if start - _LONGEST_HEADER <= pause <= start][-1:]
        self.observe(request.model, [pause for pause in pauses[:-1] if pause not in at_user], last)
        return SlotRead(total, cached, tuple(at_user))

    async def _rendered(self, request: Completion, messages: list[Record]) -> str:
        body = {"model": request.model, "messages": messages}
        told = await self._link.maybe_json("/apply-template?autoload=false", body)
        return replace(request, prompt=fields.text(told, "prompt")).without_bos()

    async def tokens(self, request: Completion) -> list[int]:
        body = {"model": request.model, "content": request.without_bos(), "add_special": True}
        return fields.items(await self._link.json("/tokenize?autoload=false", body), "tokens", int)

    async def fingerprint(self, model: str) -> tuple[str, int]:
        """A text that changes with the model's weights, and a slot that is now free to overwrite.

        The server takes any file whose shapes fit, so one of another model would spoil its replies.
        For a prompt like no other, it picks the slot that it needs least, and puts its text aside.
        """
        body = {"model": model, "prompt": _NONSENSE, "n_predict": 1, "cache_prompt": False}
        body |= {"temperature": 0, "n_probs": _SCORES_IN_A_FINGERPRINT}
        record = await self._link.json("/completion?autoload=false", body, slow=True)
        scores = [
            f"{fields.number(score, 'logprob') or 0:.1f}"
            for token in fields.tables(record, "completion_probabilities")
            for score in fields.tables(token, "top_logprobs")
        ]
        path = fields.text(await self._props(model), "model_path")
        return str([path, *scores]), fields.count(record, "id_slot")

    async def save(self, model: str, slot: int, file: str) -> int:
        """Gives the number of tokens in the file."""
        return fields.count(await self._act("save", model, slot, file), "n_saved")

    async def restore(self, model: str, slot: int, file: str) -> int:
        return fields.count(await self._act("restore", model, slot, file), "n_restored")

    async def _act(self, action: str, model: str, slot: int, file: str) -> Record:
        path = f"/slots/{slot}?action={action}&autoload=false"
        return await self._link.json(path, {"model": model, "filename": file}, slow=True)

    async def _props(self, model: str) -> Record:
        return await self._link.maybe_json(f"/props?{_if_loaded(model)}")


def slots_of(backend: object) -> Slots | None:
    """Only llama-server has them."""
    return getattr(backend, "slots", None)


def _messages(system: str, user: str) -> list[Record]:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def _slot_read(last: Record, pauses: list[int]) -> SlotRead:
    cached = fields.count(fields.table(last, "timings"), "cache_n")
    tokens = fields.count(last, "tokens_evaluated")
    return SlotRead(tokens, cached, tuple(pauses), fields.count(last, "id_slot"))


def _if_loaded(model: str) -> str:
    return urlencode({"model": model, "autoload": "false"})
