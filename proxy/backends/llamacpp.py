"""llama-server, alone or as a router: `POST /completion`."""

from collections.abc import Callable, Iterable, Iterator
from urllib.parse import urlencode

from proxy.backends.base import Completion, Finish, Piece, Token, Usage
from proxy.backends.remote import Record, RemoteBackend, server_options
from proxy.models.abilities import Abilities
from proxy.models.info import ModelInfo

_STAND_IN_SIZE = 300  # the ChatML that it reports for a model with no template is shorter
_OTHER_FAMILIES = ("<|eot_id|>", "<|END_OF_TURN_TOKEN|>")


class LlamaCpp(RemoteBackend):
    kind = "llamacpp"
    path = "/completion"
    clamps_cap = True
    usual_abilities = Abilities(constraints=True, counts_tokens=True, personal=True)

    async def models(self) -> dict[str, str]:
        props = await self.link.json("/props")
        listed = (await self.link.maybe_json("/v1/models")).get("data") or []
        if props.get("role") == "router":
            return {entry["id"]: str(entry.get("path", "")) for entry in listed}
        name = listed[0]["id"] if listed else props.get("model_alias") or "default"
        context = props.get("default_generation_settings", {}).get("n_ctx")
        return {name: str((props.get("model_path"), context, props.get("chat_template")))}

    async def describe(self, model: str) -> ModelInfo:
        # On a router this loads the model, which the turn is about to need.
        props = await self.link.json("/props?" + urlencode({"model": model}), slow=True)
        named = {"default": "chat_template", "tool_use": "chat_template_tool_use"}
        templates = {name: props[key] for name, key in named.items() if props.get(key)}
        default, eos = templates.get("default", ""), props.get("eos_token") or ""
        if "<|im_start|>" in default and len(default) < _STAND_IN_SIZE and eos in _OTHER_FAMILIES:
            templates = {}
        # It reports a BOS token whether or not it adds one.
        with_bos, without = [await self._tokens(model, "a", special) for special in (True, False)]
        return ModelInfo(
            source="llama-server",
            templates=templates,
            bos=props.get("bos_token") or "",
            eos=eos,
            adds_bos=with_bos[:1] != without[:1] if without else None,
            context=props.get("default_generation_settings", {}).get("n_ctx"),
        )

    async def _tokens(self, model: str, text: str, add_special: bool) -> list[int]:
        body = {"model": model, "content": text, "add_special": add_special}
        return (await self.link.maybe_json("/tokenize", body)).get("tokens") or []

    async def count(self, request: Completion) -> int | None:
        return len(await self._tokens(request.model, request.without_bos(), True)) or None

    def body(self, request: Completion, cap: int) -> Record:
        return {
            **server_options(request.options, self.kind, "repeat_penalty"),
            "model": request.model,
            "prompt": request.without_bos(),
            "stream": True,
            "n_predict": cap,
            "stop": request.stop,
            # It drops any other control token, and a stop string cannot see a dropped one.
            "preserved_tokens": request.special_tokens,
            **({} if request.schema is None else {"json_schema": request.schema}),
        }

    def reader(self, request: Completion) -> Callable[[Record], Iterable[Piece]]:
        first = True

        def read(record: Record) -> Iterator[Piece]:
            nonlocal first
            if first and record.get("tokens_evaluated"):
                first = False
                yield Usage(record["tokens_evaluated"])
            if text := record.get("content"):
                yield Token(text)
            if record.get("stop"):
                # `tokens_cached` is the size of the cache, not the hits.
                cached = record.get("timings", {}).get("cache_n", 0)
                yield Usage(
                    record.get("tokens_evaluated", 0), record.get("tokens_predicted", 0), cached
                )
                limit = record.get("stop_type") == "limit" or record.get("truncated")
                yield Finish("length" if limit else "stop")

        return read
