"""The client is told what the model was not shown."""

import pytest

from tests.proxy.dialects.exchange import anthropic_tool, function
from tests.samples import user

HEADER = "x-callwright-notes"
PDF = "JVBERi0xLjQK"
PDF_URL = f"data:application/pdf;base64,{PDF}"
DOCUMENT = {"type": "document", "source": {"type": "base64", "data": PDF}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
HI = [user("Hi.")]
CASES = [
    ("/v1/chat/completions", {"messages": [user([{"type": "file", "file_data": PDF_URL}])]}, "PDF"),
    ("/v1/responses", {"input": [user([{"type": "input_file", "file_data": PDF_URL}])]}, "PDF"),
    ("/v1/messages", {"messages": [user([DOCUMENT])]}, "PDF"),
    (
        "/v1/responses",
        {"input": HI, "tools": [function("a"), {"type": "web_search"}]},
        "web_search",
    ),
    ("/v1/messages", {"messages": HI, "tools": [anthropic_tool("a"), SEARCH]}, "web_search"),
    ("/api/chat", {"messages": HI, "tool_choice": "required"}, "tool_choice"),
]


@pytest.mark.parametrize(("path", "body", "word"), CASES)
def test_a_header_names_what_was_left_out(proxy, stream, path, body, word):
    response = proxy("Hello.").post(path, json=body | {"stream": stream})
    assert response.status_code == 200
    assert word in response.headers[HEADER]


def test_there_is_no_header_when_nothing_was(proxy, stream):
    assert HEADER not in proxy("Hello.").send_chat(stream=stream).headers


def test_a_clients_names_stay_text_and_the_header_stays_small(proxy):
    blocks = [{"type": f"{number}\r\nx-more: {'茶' * 50}", "body": "Tea."} for number in range(40)]
    response = proxy("Hello.").send_chat(messages=[user(blocks)])
    assert "x-more" not in response.headers
    assert len(response.headers[HEADER]) <= 3000
