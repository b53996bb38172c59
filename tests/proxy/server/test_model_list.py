"""`/v1/models`."""

import pytest

from tests.samples import THINKING_TEMPLATE


@pytest.mark.parametrize("kind", ["llamacpp", "ollama", "vllm", "sglang", "tgi"])
def test_a_model_has_its_context_and_abilities(proxy, kind):
    (entry,) = proxy(kind=kind, server={"context": 9000}).get("/v1/models").json()["data"]
    assert entry["context_length"] == 9000
    assert entry["capabilities"] == ["completion", "tools"]
    assert (entry["object"], entry["owned_by"], entry["default"]) == ("model", "callwright", True)


def test_what_the_server_says_is_kept(proxy):
    client = proxy(kind="vllm", server={"context": 9000}, context_size=5000)
    entry = client.get("/v1/models/tiny").json()
    assert (entry["max_model_len"], entry["context_length"]) == (9000, 5000)


def test_llama_servers_second_list_has_a_record_for_each_name(proxy):
    client = proxy(server={"modalities": ("vision",)}, models={"quick": {}})
    listed = client.get("/v1/models").json()
    assert [card["model"] for card in listed["models"]] == ["quick", "tiny"]
    assert [entry["id"] for entry in listed["data"]] == ["quick", "tiny"]
    assert "multimodal" in listed["models"][0]["capabilities"]


def test_sight_and_reasoning_are_listed(proxy):
    client = proxy(server={"modalities": ("vision",), "template": THINKING_TEMPLATE})
    abilities = client.get("/v1/models/tiny").json()["capabilities"]
    assert abilities == ["completion", "tools", "thinking", "vision"]


def test_models_are_found_by_any_id_and_none_is_loaded(proxy):
    names = ("org/Big:Q4", "/models/small.gguf")
    client = proxy(server={"router": True, "models": names, "loaded": set()}, model=names[1])
    listed = client.get("/v1/models").json()["data"]
    assert [(entry["id"], entry["default"]) for entry in listed] == [
        (names[0], False),
        (names[1], True),
    ]
    for spelling in ("org/Big:Q4", "org%2FBig%3AQ4", "ORG/big:q4/"):
        assert client.get(f"/v1/models/{spelling}").json()["id"] == names[0]
    assert client.get(f"/v1/models/{names[1]}").json()["id"] == names[1]
    unknown = client.get("/v1/models/org/other")
    assert (unknown.status_code, unknown.json()["error"]["code"]) == (404, "model_not_found")
    assert client.backend.loaded <= {names[1]}  # the default model is prepared at the start
