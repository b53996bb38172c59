"""Pictures of one colour, as each dialect carries them."""

import base64
import struct
import zlib

from tests.samples import called, result, user

COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
QUESTION = "What color is this image? Answer in one word."
_SIDE = 64


def png(colour):
    """As bare base64."""

    def chunk(content):
        size, checksum = len(content) - 4, zlib.crc32(content)
        return struct.pack(">I", size) + content + struct.pack(">I", checksum)

    rows = (b"\0" + bytes(COLOURS[colour]) * _SIDE) * _SIDE
    header = struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))).decode()


def _address(colour):
    return f"data:image/png;base64,{png(colour)}"


def picture(colour):
    return {"type": "image_url", "image_url": {"url": _address(colour)}}


class Chat:
    path = "/v1/chat/completions"

    def part(self, colour):
        return picture(colour)

    def asking(self, question, colour):
        return user([self.part(colour), {"type": "text", "text": question}])

    def photographing(self, colour):
        """A call, and its result with a picture in it."""
        return [called(("k", "photo", {})), result("k", [self.part(colour)])]

    def answer(self, client, history, **fields):
        """The first few tokens of the reply."""
        model = client.get("/v1/models").json()["data"][0]["id"]
        request = {"model": model, **self.request(history, 8), **fields}
        response = client.post(self.path, json=request)
        assert response.status_code == 200, response.text
        return self.text(response.json())

    def request(self, history, tokens):
        return {"messages": history, "max_tokens": tokens}

    def text(self, reply):
        return reply["choices"][0]["message"]["content"]


class Responses(Chat):
    path = "/v1/responses"

    def part(self, colour):
        return {"type": "input_image", "image_url": _address(colour)}

    def asking(self, question, colour):
        return user([self.part(colour), {"type": "input_text", "text": question}])

    def photographing(self, colour):
        return [
            {"type": "function_call", "call_id": "k", "name": "photo", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "k", "output": [self.part(colour)]},
        ]

    def request(self, history, tokens):
        return {"input": history, "max_output_tokens": tokens}

    def text(self, reply):
        return reply["output"][0]["content"][0]["text"]


class Messages(Chat):
    path = "/v1/messages"

    def part(self, colour):
        source = {"type": "base64", "media_type": "image/png", "data": png(colour)}
        return {"type": "image", "source": source}

    def photographing(self, colour):
        use = {"type": "tool_use", "id": "k", "name": "photo", "input": {}}
        taken = {"type": "tool_result", "tool_use_id": "k", "content": [self.part(colour)]}
        return [{"role": "assistant", "content": [use]}, user([taken])]

    def text(self, reply):
        return reply["content"][0]["text"]


class Ollama(Chat):
    path = "/api/chat"

    def asking(self, question, colour):
        return user(question) | {"images": [png(colour)]}

    def photographing(self, colour):
        call = {"function": {"name": "photo", "arguments": {}}}
        return [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "", "images": [png(colour)]},
        ]

    def request(self, history, tokens):
        return {"messages": history, "stream": False, "options": {"num_predict": tokens}}

    def text(self, reply):
        return reply["message"]["content"]


DIALECTS = (Chat(), Responses(), Messages(), Ollama())
