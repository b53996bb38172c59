"""llama-server, alone or as a router."""

import json

import jinja2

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
    refuse,
)


class LlamaCpp(Imitation):
    paths = ("/completion",)
    owner = "llamacpp"

    def listed(self, name):
        fake = self.fake
        found = super().listed(name) | {"aliases": list(fake.aliases.get(name, ()))}
        if fake.is_loaded(name):
            found["meta"] = {"n_ctx": fake.context, "n_params": fake.parameters}
        if fake.router:
            state = "loaded" if fake.is_loaded(name) else "unloaded"
            arguments = ["llama-server", "--ctx-size", str(fake.context), "--model", name]
            inputs = ["text", *(each.replace("vision", "image") for each in fake.modalities)]
            found["status"] = {"value": state, "args": arguments}
            found["architecture"] = {"input_modalities": inputs}
        return found

    def routes(self):
        routes = {"/v1/models": self.models, "/props": self.props, "/tokenize": self.tokenize}
        return routes | {"/apply-template": self.apply_template}

    def apply_template(self, body, _):
        if self.fake.flags is None:
            return refuse("File Not Found", 404)
        messages, prefill = body["messages"], ""
        if self.fake.prefills and messages[-1]["role"] == "assistant":
            prefill = messages.pop()["content"]
        variables = self.fake.flags | body.get("chat_template_kwargs", {})
        environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
        environment.filters["tojson"] = json.dumps
        prompt = environment.from_string(self.fake.template_of(body["model"])).render(
            variables, messages=messages, tools=body.get("tools"), add_generation_prompt=True
        )
        return {"prompt": prompt + prefill}

    def models(self, *_):
        names = self.fake.models
        listing = {"data": [self.listed(name) for name in names]}
        if not self.fake.router:
            abilities = ["completion"] + ["multimodal"] * bool(self.fake.modalities)
            listing["models"] = [{"name": names[0], "model": names[0], "capabilities": abilities}]
        return listing

    def tokenize(self, body, _):
        return {"tokens": [1] * body["add_special"] + [7] * count(body["content"])}

    def props(self, _, query):
        fake, model = self.fake, query.get("model")
        if fake.router:
            if model is None:
                return {"role": "router"}
            if query.get("autoload") == "false" and not fake.is_loaded(model):
                return refuse("model is not loaded")
            fake.load(model)
        return {
            "chat_template": fake.template_of(model),
            "bos_token": BOS,
            "eos_token": EOS,
            "default_generation_settings": {"n_ctx": fake.context},
            "modalities": {each: each in fake.modalities for each in ("vision", "audio")},
            "media_marker": fake.marker,
            "is_sleeping": not fake.router and not fake.is_loaded(fake.models[0]),
        }

    def read(self, body, headers):
        prompt, media = body["prompt"], []
        if isinstance(prompt, dict):
            prompt, media = prompt["prompt_string"], prompt["multimodal_data"]
        cap, stop, schema = body.get("n_predict"), body.get("stop", []), body.get("json_schema")
        logprobs = body.get("n_probs") or None
        return Seen(body, headers, BOS + prompt, cap, stop, schema, body, media, logprobs)

    def keeps(self, token, seen):
        return token in seen.body.get("preserved_tokens", ())

    def refusal(self, seen):
        fake, size = self.fake, count(seen.prompt)
        if seen.media and not fake.modalities:
            return refuse(
                "Multimodal data provided, but model does not support multimodal requests."
            )
        if any(data.startswith("data:") for data in seen.media):
            return refuse("Failed to load image or audio file")
        if seen.media and seen.prompt.count(fake.marker) != len(seen.media):
            return refuse("Failed to tokenize prompt")
        if size >= fake.context:
            sizes = {"n_prompt_tokens": size, "n_ctx": fake.context}
            return refuse("too big", type="exceed_context_size_error", **sizes)
        return None

    def opening(self, seen):
        if not seen.body.get("return_progress"):
            return []
        size = count(seen.prompt)
        progress = {"total": size, "cache": CACHED, "processed": size, "time_ms": PROMPT_MS}
        return [{"content": "", "stop": False, "tokens": [0], "prompt_progress": progress}]

    def record(self, step, seen):
        size = count(seen.prompt)
        record = {"content": step.token, "stop": bool(step.finish), "tokens_evaluated": size}
        if step.finish:
            timings = {"cache_n": CACHED, "prompt_n": max(size - CACHED, 1), "prompt_ms": PROMPT_MS}
            return record | {
                "stop_type": "limit" if step.finish == "length" else "eos",
                "tokens_predicted": seen.sent,
                "tokens_cached": size + seen.sent,
                "timings": timings | {"predicted_n": seen.sent, "predicted_ms": PREDICTED_MS},
            }
        if seen.body.get("timings_per_token"):
            record["timings"] = {"prompt_n": size, "predicted_n": seen.sent}
        if seen.logprobs:
            record["completion_probabilities"] = [entry(step)]
        return record
