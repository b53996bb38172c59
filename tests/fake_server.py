"""Scripted completion servers, each with the traps that the real one is documented to have."""

import asyncio
import json
import re
import time
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse

from tests.samples import TEMPLATE

KINDS = ("llamacpp", "ollama", "vllm", "sglang", "tgi", "openai")
BOS, EOS = "<s>", "<|im_end|>"
CACHED = 3

_COMPLETE = {
    "llamacpp": "/completion",
    "ollama": "/api/generate",
    "sglang": "/generate",
    "tgi": "/generate_stream",
}


@dataclass
class Reply:
    text: str = ""
    finish: str = "stop"
    ending: str = "normal"  # or "error", "cut", "garbage", "hang"
    wait: float = 0.0  # before the first token
    pace: float = 0.0
    status: int = 200
    tokens: list | None = None


@dataclass
class Seen:
    """A completion request, in the terms that the servers share."""

    body: dict
    headers: dict
    prompt: str  # as the model sees it, with whatever BOS the server added
    cap: int | None
    stop: list
    schema: dict | None
    options: dict
    closed_at: float | None = None
    sent: int = 0


def count(text):
    return len(text) // 4 + 1


@dataclass
class FakeServer:
    kind: str = "llamacpp"
    script: list = field(default_factory=list)  # the last entry repeats
    template: str = TEMPLATE
    models: tuple = ("tiny",)
    control: tuple = ("<tool_call>", "</tool_call>", "<think>", "</think>", EOS, BOS)
    context: int = 32768
    version: str = "0.24.0"
    loading: bool = False
    router: bool = False
    location: str = ""
    show: dict = field(default_factory=dict)
    incremental: bool = False
    seen: list = field(default_factory=list)
    others: list = field(default_factory=list)

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        raw = await request.body()
        path = request.url.path
        if self.loading:
            response = JSONResponse({"error": {"code": 503, "message": "Loading model"}}, 503)
        elif path == _COMPLETE.get(self.kind, "/v1/completions"):
            response = self._complete(json.loads(raw), dict(request.headers))
        elif (found := self._lookup(path, request, raw)) is not None:
            response = found if isinstance(found, Response) else JSONResponse(found)
        else:
            self.others.append((request.method, scope["raw_path"], request.headers, raw))
            echo = {"path": scope["raw_path"].decode(), "query": scope["query_string"].decode()}
            hop = {"connection": "x-hop", "x-hop": "1", "x-kept": "1"}
            known = path.startswith(("/echo", "/v1/completions", "//"))
            response = JSONResponse(echo | {"size": len(raw)}, 200 if known else 404, hop)
        await response(scope, receive, send)

    def _lookup(self, path, request, raw):
        kind, body = self.kind, json.loads(raw) if raw.startswith(b"{") else {}
        if path == "/v1/models" and kind != "tgi":
            sizes = {"max_model_len": self.context} if kind in ("vllm", "sglang") else {}
            return {"data": [{"id": name, "owned_by": kind, **sizes} for name in self.models]}
        routes = {
            ("llamacpp", "/props"): lambda: self._props(request.query_params.get("model")),
            ("llamacpp", "/tokenize"): lambda: {
                "tokens": [1] * body["add_special"] + [7] * count(body["content"])
            },
            ("ollama", "/"): lambda: PlainTextResponse("Ollama is running"),
            ("ollama", "/api/version"): lambda: {"version": self.version},
            ("ollama", "/api/tags"): lambda: {
                "models": [{"name": f"{name}:latest", "digest": name} for name in self.models]
            },
            ("ollama", "/api/show"): lambda: self._show(body),
            ("vllm", "/tokenizer_info"): lambda: {
                "chat_template": self.template,
                "bos_token": BOS,
                "eos_token": EOS,
            },
            ("vllm", "/tokenize"): lambda: {"count": count(body["prompt"])},
            ("sglang", "/model_info"): lambda: {"tokenizer_path": self.location},
            ("sglang", "/"): lambda: PlainTextResponse("Ollama is running"),
            ("tgi", "/info"): lambda: {
                "router": "text-generation-router",
                "model_id": self.location,
                "max_total_tokens": self.context,
            },
        }
        return routes[kind, path]() if (kind, path) in routes else None

    def _props(self, model):
        if self.router and model is None:
            return {"role": "router"}
        template = self.template[model] if isinstance(self.template, dict) else self.template
        return {
            "chat_template": template,
            "bos_token": BOS,
            "eos_token": EOS,
            "default_generation_settings": {"n_ctx": self.context},
        }

    def _show(self, body):
        tokens = list(dict.fromkeys(["<unk>", BOS, EOS, *self.control]))
        info = {
            "general.architecture": "llama",
            "llama.context_length": self.context,
            "tokenizer.ggml.bos_token_id": 1,
            "tokenizer.ggml.eos_token_id": 2,
            "tokenizer.ggml.add_bos_token": True,
        }
        if body.get("verbose"):
            info |= {
                "tokenizer.ggml.tokens": tokens,
                "tokenizer.ggml.token_type": [3] * len(tokens),
            }
        return {"template": self.template, "model_info": info} | self.show

    def _read(self, body, headers):
        kind = self.kind
        options = (
            body.get("options") or body.get("sampling_params") or body.get("parameters") or body
        )
        prompt = body.get("prompt") or body.get("text") or body["inputs"]
        if kind == "ollama" and not body.get("raw"):
            prompt = f"[Ollama's own template]{prompt}"
        schemas = {
            "llamacpp": body.get("json_schema"),
            "ollama": body.get("format"),
            "vllm": body.get("structured_outputs", {}).get("json"),
            "sglang": json.loads(options.get("json_schema", "null")) if kind == "sglang" else None,
            "tgi": options.get("grammar", {}).get("value"),
        }
        caps = (
            options.get(key) for key in ("n_predict", "num_predict", "max_tokens", "max_new_tokens")
        )
        cap = next(filter(None, caps), {"vllm": 16, "sglang": 128, "openai": 16}.get(kind))
        adds_bos = kind != "vllm" or body.get("add_special_tokens", True)
        stop = options.get("stop", [])
        return Seen(body, headers, BOS * adds_bos + prompt, cap, stop, schemas.get(kind), options)

    def _keeps(self, token, seen):
        return {
            "llamacpp": token in seen.body.get("preserved_tokens", ()),
            "ollama": self.version < "0.30",
            "vllm": seen.options.get("skip_special_tokens") is False,
            "sglang": seen.options.get("skip_special_tokens") is False,
        }.get(self.kind, True)

    def _refusal(self, seen):
        """What the server says in place of a completion, with its status."""
        kind, size, options = self.kind, count(seen.prompt), seen.options
        if kind == "tgi":
            total = f"`inputs` tokens + `max_new_tokens` must be <= {self.context}. Given: {size}"
            problem = (
                (options.get("temperature") == 0 and "`temperature` must be strictly positive")
                or (options.get("top_p") == 1 and "`top_p` must be > 0.0 and < 1.0")
                or (len(seen.stop) > 4 and "`stop` supports up to 4 stop sequences")
                or (size + (seen.cap or 1) > self.context and f"{total} `inputs` tokens")
            )
            return problem and (200, {"error": problem, "error_type": "validation"})
        if kind == "sglang" and "repeat_penalty" in options:
            return 400, {"error": {"message": "unexpected keyword argument"}}
        if size + (seen.cap if kind in ("sglang", "openai") else 1) <= self.context:
            return None
        if kind == "llamacpp":
            sizes = {"n_prompt_tokens": size, "n_ctx": self.context}
            return 400, {
                "error": {"type": "exceed_context_size_error", "message": "too big", **sizes}
            }
        if kind == "ollama":
            loud = seen.body.get("truncate") is False
            return loud and (400, {"error": "the input length exceeds the context length"})
        message = f"This model's maximum context length is {self.context} tokens"
        return 400, {"error": {"message": message}}

    def _complete(self, body, headers):
        seen = self._read(body, headers)
        if refusal := self._refusal(seen):
            status, error = refusal
            return JSONResponse(error, status) if status != 200 else Response(self._line(error))
        self.seen.append(seen)
        reply = self.script.pop(0) if len(self.script) > 1 else (self.script or ["Hello."])[0]
        reply = reply(seen) if callable(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        if reply.status != 200:
            return JSONResponse({"error": {"message": reply.text}}, reply.status)
        return StreamingResponse(self._stream(reply, seen), media_type="text/event-stream")

    def _line(self, record):
        text = json.dumps(record, ensure_ascii=False)
        return (text + "\n" if self.kind == "ollama" else f"data: {text}\n\n").encode()

    async def _stream(self, reply, seen):
        try:
            await asyncio.sleep(reply.wait)
            pattern = "|".join([*map(re.escape, self.control), r"[^<\[]{1,4}", "."])
            tokens = reply.tokens or re.findall(pattern, reply.text, re.DOTALL)
            finish, text = reply.finish, ""
            for token in tokens:
                if seen.sent == seen.cap:
                    finish = "length"
                    break
                seen.sent += 1
                if token in self.control and not self._keeps(token, seen):
                    continue
                if token in seen.stop and self.kind != "tgi":
                    break
                text += token if self.kind == "sglang" else ""
                yield self._line(self._record(token, text, seen, None))
                await asyncio.sleep(reply.pace)
            if reply.ending == "hang":
                await asyncio.sleep(30)
            yield {
                "normal": self._line(self._record("", text, seen, finish)),
                "error": self._line({"error": {"message": "out of memory"}}),
                "garbage": b"data: \xff{{{\n\n",
            }.get(reply.ending, b"")
        finally:
            seen.closed_at = time.monotonic()

    def _record(self, token, text, seen, finish):
        size, sent, cut = count(seen.prompt), seen.sent, finish == "length"
        if self.kind == "llamacpp":
            counts = {"tokens_predicted": sent, "tokens_cached": size + sent}
            end = {"stop_type": "limit" if cut else "eos", "timings": {"cache_n": CACHED}, **counts}
            return {"content": token, "stop": bool(finish), "tokens_evaluated": size} | (
                end if finish else {}
            )
        if self.kind == "ollama":
            end = {"done_reason": finish, "prompt_eval_count": size, "eval_count": sent}
            return {"response": token, "done": bool(finish)} | (end if finish else {})
        if self.kind == "sglang":
            counts = {"prompt_tokens": size, "completion_tokens": sent, "cached_tokens": CACHED}
            meta = {"finish_reason": finish and {"type": finish}, **counts}
            return {"text": token if self.incremental else text, "meta_info": meta}
        if self.kind == "tgi":
            reason = "length" if cut else "eos_token"
            details = {"finish_reason": reason, "input_length": size, "generated_tokens": sent}
            token = EOS if finish and not cut else token
            return {
                "token": {"text": token, "special": token in self.control},
                "details": details if finish and seen.options.get("details") else None,
            }
        record = {"choices": [{"text": token, "finish_reason": finish}]}
        if finish and seen.body.get("stream_options", {}).get("include_usage"):
            cached = {"prompt_tokens_details": {"cached_tokens": CACHED}}
            record["usage"] = {"prompt_tokens": size, "completion_tokens": sent, **cached}
        return record
