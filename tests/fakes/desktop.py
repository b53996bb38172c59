"""Docker Model Runner, Lemonade and LM Studio from their documents, and a real mlx_lm.server."""

from starlette.responses import PlainTextResponse

from tests.fakes.base import Step
from tests.fakes.openai import OpenAi


class Docker(OpenAi):
    paths = ("/v1/completions", "/engines/v1/completions")
    owner = "docker"

    def listed(self, name):
        return super().listed(name) | {"dmr": self.fake.show}

    def routes(self):
        routes = super().routes()
        described = {f"/models/{name}": self.describe for name in self.fake.models}
        return routes | described | {"/engines/v1/models": routes["/v1/models"]}

    def describe(self, *_):
        if not self.fake.template:  # a ModelPack model
            return {"config": {}}
        metadata = {
            "general.architecture": "qwen3",
            "qwen3.context_length": "262144",
            "tokenizer.chat_template": self.fake.template,
            "tokenizer.ggml.eos_token_id": "151645",
            "tokenizer.ggml.add_bos_token": "false",
        }
        return {"config": {"format": "gguf", "gguf": metadata}}


class Lemonade(OpenAi):
    owner = "lemonade"

    def listed(self, name):
        return super().listed(name) | {"checkpoint": "maker/chat-GGUF:Q4_0"}

    def routes(self):
        files = {f"/v1/models/{name}/files": self.files for name in self.fake.models}
        return super().routes() | files | {"/v1/health": self.health}

    def files(self, _, query):
        paths = {"mmproj": "/projector.gguf", "main": self.fake.location}
        if query.get("include_paths") != "true":
            return {"files": [{"role": role} for role in paths]}
        return {"files": [{"role": role, "path": path} for role, path in paths.items()]}

    def health(self, *_):
        options = {"recipe_options": {"ctx_size": self.fake.context}}
        loaded = filter(self.fake.is_loaded, self.fake.models)
        return {"all_models_loaded": [{"model_name": name} | options for name in loaded]}


class LmStudio(OpenAi):
    """`version` is that of its API, and `show` has the model's architecture."""

    owner = "organization_owner"

    def routes(self):
        listing = {"data": [self.listed(name) for name in (*self.fake.models, "nomic")]}
        routes = {"/v1/models": lambda *_: listing, "/api/v0/models": self.older}
        return routes if self.fake.version == "v0" else routes | {"/api/v1/models": self.newer}

    def newer(self, *_):
        fake, (name,) = self.fake, self.fake.models
        instance = {"id": name, "config": {"context_length": fake.context}}
        entry = {"type": "llm", "key": name, "publisher": "maker", "max_context_length": 262144}
        entry |= {"loaded_instances": [instance] * fake.is_loaded(name), **fake.show}
        return {"models": [entry, {"type": "embedding", "key": "nomic", "loaded_instances": []}]}

    def older(self, *_):
        fake, (name,) = self.fake, self.fake.models
        entry = {"id": name, "type": "llm", "arch": fake.show["architecture"], "state": "loaded"}
        entry |= {"publisher": "maker", "loaded_context_length": fake.context}
        return {"data": [entry, {"id": "nomic", "type": "embeddings", "arch": "nomic-bert"}]}


class Mlx(OpenAi):
    """It withholds reasoning that the model opens and, unless `special` is set, the calls."""

    matches_stops = False

    def listed(self, name):
        return {"id": name, "object": "model"}

    def routes(self):
        page = PlainTextResponse("Not Found", 404, {"server": "BaseHTTP/0.6 Python/3.11.2"})
        return super().routes() | {"/": lambda *_: page}

    def read(self, body, headers):
        self._in_call = self._took_call = self._in_reasoning = False
        return super().read(body, headers)

    def refusal(self, seen):
        """It knows no limit to the context."""

    def record(self, step, seen):
        """It has an empty record for each token of reasoning, and one at the end of a call."""
        self._in_call |= step.token == "<tool_call>" and not self.fake.special
        self._took_call |= self._in_call
        self._in_reasoning |= step.token == "<think>"
        if step.finish == "stop" and self._took_call:
            step = Step("", finish="tool_calls")
        elif self._in_call and not step.finish:
            self._in_call = step.token != "</tool_call>"
            if self._in_call:
                return {"choices": []}
            step = Step("")
        elif self._in_reasoning:
            self._in_reasoning = step.token != "</think>"
            step = Step("", finish=step.finish)
        return super().record(step, seen)
