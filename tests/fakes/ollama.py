"""Ollama. From version 0.30 it drops control tokens, unless `special` is set."""

import json

from starlette.responses import JSONResponse, PlainTextResponse

from tests.fakes.base import (
    BOS,
    CACHED,
    EOS,
    PREDICTED_MS,
    PROMPT_MS,
    Imitation,
    Seen,
    count,
    entry,
)

ALWAYS_PRINTED = ("<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>")


class Ollama(Imitation):
    paths = ("/api/generate",)
    owner = "library"

    def listed(self, name):
        return super().listed(f"{name}:latest")

    def routes(self):
        return super().routes() | {
            "/": lambda *_: PlainTextResponse("Ollama is running"),
            "/api/version": lambda *_: {"version": self.fake.version},
            "/api/tags": lambda *_: {"models": [self.tag(name) for name in self.fake.models]},
            "/api/ps": self.running,
            "/api/show": self.show,
        }

    def tag(self, name):
        return {"name": f"{name}:latest", "model": f"{name}:latest", "digest": name}

    def running(self, *_):
        fake = self.fake
        context = fake.loads[-1][0] if fake.loads else min(fake.context, 32768)
        loaded = filter(fake.is_loaded, fake.models)
        return {"models": [self.tag(name) | {"context_length": context} for name in loaded]}

    def show(self, body, _):
        fake = self.fake
        info = {
            "general.architecture": "llama",
            "general.parameter_count": fake.parameters,
            "llama.context_length": fake.context,
            "tokenizer.ggml.bos_token_id": 1,
            "tokenizer.ggml.eos_token_id": 2,
            "tokenizer.ggml.add_bos_token": True,
        }
        if body.get("verbose"):
            tokens = list(dict.fromkeys(["<unk>", BOS, EOS, *fake.control]))
            info["tokenizer.ggml.tokens"] = tokens
            info["tokenizer.ggml.token_type"] = [3] * len(tokens)
        return {
            "template": fake.template_of(body.get("model", "").removesuffix(":latest")),
            "model_info": info,
            "capabilities": ["completion", *fake.modalities],
        } | fake.show

    def read(self, body, headers):
        prompt, options = body.get("prompt", ""), body.get("options", {})
        if not body.get("raw"):
            prompt = f"[Ollama's own template]{prompt}"
        self._load(body, options)
        images = body.get("images", [])
        tagged = [data for at, data in enumerate(images) if f"[img-{at}]" in prompt]
        logprobs = body.get("top_logprobs", 0) if body.get("logprobs") else None
        cap, stop, schema = options.get("num_predict"), options.get("stop", []), body.get("format")
        return Seen(body, headers, BOS + prompt, cap, stop, schema, options, tagged, logprobs)

    def _load(self, body, options):
        fake = self.fake
        shift = body.get("shift", True) if fake.version >= "0.30" else None
        wanted = min(options.get("num_ctx", 4096), fake.context), shift
        if fake.loads[-1:] != [wanted]:
            fake.loads.append(wanted)

    def keeps(self, token, seen):
        return self.fake.version < "0.30" or self.fake.special or token in ALWAYS_PRINTED

    def refusal(self, seen):
        context = min(self.fake.context, seen.options.get("num_ctx", 4096))
        if count(seen.prompt) >= context and seen.body.get("truncate") is False:
            return JSONResponse({"error": "the input length exceeds the context length"}, 400)
        if (seen.logprobs or 0) > 20:
            return JSONResponse({"error": "top_logprobs must be between 0 and 20"}, 400)
        return None

    def line(self, record):
        return f"{json.dumps(record, ensure_ascii=False)}\n".encode()

    def record(self, step, seen):
        record = {"response": step.token, "done": bool(step.finish)}
        if step.finish and self.fake.version >= "0.34":
            record["prompt_eval_cached_count"] = CACHED
        if step.finish:
            return record | {
                "done_reason": step.finish,
                "prompt_eval_count": count(seen.prompt),
                "prompt_eval_duration": int(PROMPT_MS * 1e6),
                "eval_count": seen.sent,
                "eval_duration": int(PREDICTED_MS * 1e6),
            }
        if seen.logprobs is not None:
            record["logprobs"] = [entry(step)]
        return record
