"""The servers that complete at `/v1/completions`."""

from starlette.responses import JSONResponse, PlainTextResponse, Response

from tests.fakes.base import (
    BOS,
    CACHED,
    EOS,
    PLACEHOLDER,
    Imitation,
    Seen,
    Step,
    count,
    entry,
    refuse,
)


class OpenAi(Imitation):
    owner = "openai"

    def read(self, body, headers):
        cap, stop = body.get("max_tokens") or 16, body.get("stop", [])
        prompt = BOS + body["prompt"]
        return Seen(body, headers, prompt, cap, stop, None, body, logprobs=body.get("logprobs"))

    def refusal(self, seen):
        if count(seen.prompt) + seen.cap > self.fake.context:
            return refuse(f"This model's maximum context length is {self.fake.context} tokens")
        return None

    def scores(self, step, seen):
        top = {step.token: step.logprob} | dict(step.top)
        return {"tokens": [step.token], "token_logprobs": [step.logprob], "top_logprobs": [top]}

    def record(self, step, seen):
        choice = {"index": 0, "text": step.token, "logprobs": None, "finish_reason": step.finish}
        if seen.logprobs is not None and not step.finish:
            choice["logprobs"] = self.scores(step, seen)
        record = {"choices": [choice], "usage": None}
        if step.finish and seen.body.get("stream_options", {}).get("include_usage"):
            record["usage"] = {
                "prompt_tokens": count(seen.prompt),
                "completion_tokens": seen.sent,
                "prompt_tokens_details": {"cached_tokens": CACHED},
            }
        return record


class Vllm(OpenAi):
    """With `modalities` it was started with `--enable-scale-out`."""

    paths = ("/v1/completions", "/inference/v1/generate")
    owner = "vllm"

    def listed(self, name):
        if parent := self.fake.adapters.get(name):
            return super().listed(name) | {"parent": parent, "max_model_len": None}
        return super().listed(name) | {"parent": None, "max_model_len": self.fake.context}

    def routes(self):
        return super().routes() | {
            "/tokenizer_info": self.tokenizer_info,
            "/tokenize": self.tokenize,
            "/inference/v1/generate": self.without_a_prompt,
        }

    def without_a_prompt(self, *_):
        if self.fake.modalities:
            return refuse("2 validation errors: token_ids, sampling_params")
        return JSONResponse({"detail": "Start the server with --enable-scale-out."}, 403)

    def tokenizer_info(self, *_):
        return {
            "chat_template": self.fake.template,
            "bos_token": BOS,
            "eos_token": EOS,
            "added_tokens_decoder": {str(at): text for at, text in enumerate(self.fake.control)},
        }

    def tokenize(self, body, _):
        """The ids are the prompt's characters, so that the prompt can be read from them."""
        if "messages" in body:
            if "vision" in self.fake.modalities:
                return {"count": 1, "tokens": [1]}
            return refuse(f"{body['model']} is not a multimodal model")
        prompt = BOS * body.get("add_special_tokens", True) + body["prompt"]
        return {"count": count(prompt), "tokens": list(map(ord, prompt))}

    def read(self, body, headers):
        options = body.get("sampling_params", body)
        if "token_ids" in body:
            prompt = "".join(map(chr, body["token_ids"]))
        else:
            prompt = BOS * body.get("add_special_tokens", True) + body["prompt"]
        media = [part["url"].partition(";base64,")[2] for part in body.get("content_parts", ())]
        cap, stop = options.get("max_tokens") or 16, options.get("stop", [])
        schema = options.get("structured_outputs", {}).get("json")
        return Seen(
            body, headers, prompt, cap, stop, schema, options, media, options.get("logprobs")
        )

    def keeps(self, token, seen):
        return seen.options.get("skip_special_tokens") is False

    def refusal(self, seen):
        context = self.fake.context
        if len(seen.stop) > 4:
            return refuse("2 validation errors: List should have at most 4 items after validation")
        if (seen.logprobs or 0) > 20:
            message = "Requested sample logprobs of 21, which is greater than max allowed: 20"
            return Response(self.line({"error": {"message": message, "code": 400}}))
        if seen.media and seen.prompt.count(PLACEHOLDER) != len(seen.media):
            return refuse("Failed to apply prompt replacement for mm_items['image'][0]")
        if seen.cap > context:
            return refuse(f"max_tokens={seen.cap} cannot be greater than max_model_len={context}.")
        return self._overflow(seen.prompt)

    def _overflow(self, prompt):
        """Neither wording has the prompt's true size."""
        context = self.fake.context
        if count(prompt) < context:
            return None
        size, most = f"at least {context + 1} input tokens", context * 128
        if len(prompt) > most:
            size = (
                f"{len(prompt)} characters (more than {most} characters, which is the upper bound "
                f"for {context} input tokens)"
            )
        return refuse(
            f"This model's maximum context length is {context} tokens. However, your prompt "
            f"contains {size}."
        )

    def record(self, step, seen):
        """The EOS token has a score and no text, and the usage comes later."""
        (choice,) = super().record(step, seen)["choices"]
        if step.finish == "stop" and seen.logprobs is not None:
            choice["logprobs"] = self.scores(Step(EOS), seen)
        return {"choices": [choice]}

    def closing(self, last, seen):
        return [super().record(last, seen) | {"choices": []}]

    def scores(self, step, seen):
        return {"content": [entry(step)]} if seen.media else super().scores(step, seen)


class KoboldCpp(OpenAi):
    owner = "koboldcpp"

    def routes(self):
        return super().routes() | {
            "/": lambda *_: PlainTextResponse("Ollama is running"),
            "/props": lambda *_: {"chat_template": self.fake.template, "n_ctx": self.fake.context},
            "/api/extra/tokencount": lambda body, _: {"value": count(BOS + body["prompt"])},
        }

    def read(self, body, headers):
        """It cuts the prompt's start until the cap fits, and says nothing."""
        seen = super().read(body, headers)
        seen.cap = min(seen.cap, self.fake.context * 4 // 5)
        seen.prompt = seen.prompt[-4 * (self.fake.context - seen.cap) :]
        seen.logprobs = None
        return seen

    def keeps(self, token, seen):
        return seen.body.get("render_special") is True

    def refusal(self, seen):
        return None


class TabbyApi(OpenAi):
    owner = "tabbyAPI"

    def routes(self):
        return super().routes() | {
            "/props": self.props,
            "/v1/token/encode": lambda body, _: {"length": count(BOS + body["text"])},
        }

    def props(self, *_):
        return {
            "model_path": f"/models/{self.fake.models[-1]}",
            "chat_template": self.fake.template,
            "default_generation_settings": {"n_ctx": self.fake.context},
        }

    def read(self, body, headers):
        seen = super().read(body, headers)
        seen.schema = body.get("json_schema")
        return seen

    def refusal(self, seen):
        if count(seen.prompt) + seen.cap > self.fake.context:
            return refuse("The request is too long.", type="context_length_exceeded")
        return None
