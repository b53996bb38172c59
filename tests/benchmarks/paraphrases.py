"""Requests that share no word with the tool that serves them, and remarks that need no tool.

They are made up, and model-labelled.

python -m tests.benchmarks.paraphrases --url http://127.0.0.1:8100
"""

import argparse

import httpx


def tool(name, description, **properties):
    fields = {key: {"type": kind} for key, kind in properties.items()}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("get_weather", "Forecast by city.", city="string"),
    tool("send_email", "Deliver mail.", to="string", text="string"),
    tool("play_music", "Start songs.", artist="string"),
    tool("set_alarm", "Schedule ringing.", time="string"),
    tool("stock_price", "Quote by ticker.", ticker="string"),
]

REQUESTS = {
    "get_weather": [
        "Do I need an umbrella in Bergen today?",
        "How hot is it in Cairo?",
        "Regnet es heute in München?",
        "Is it snowing in Denver right now?",
    ],
    "send_email": [
        "Let ann@example.com know that I am late.",
        "Write bob@example.com that the meeting is off.",
        "Dile a eva@example.com que llego mañana.",
        "Thank kim@example.com for the flowers.",
    ],
    "play_music": [
        "I want to hear some Miles Davis.",
        "Put on something from Nina Simone.",
        "Je veux écouter du Debussy.",
        "I am in the mood for Bach.",
    ],
    "set_alarm": [
        "Wake me at 6:30.",
        "I must be up at 5 tomorrow.",
        "Weck mich um 7 Uhr.",
        "Do not let me sleep past 9.",
    ],
    "stock_price": [
        "How is AAPL doing on the market?",
        "What is one share of MSFT worth?",
        "Quanto vale un'azione NVDA?",
        "Is TSLA trading above 200?",
    ],
    None: [
        "Hello!",
        "Thanks, that is all.",
        "Who wrote Hamlet?",
        "Tell me a joke.",
        "What is 12 plus 30?",
        "Explain what a prime number is.",
        "Guten Morgen, wie geht es dir?",
        "Write a short poem about a cat.",
        "What is the capital of Peru?",
        "Who are you?",
    ],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True, help="of a running callwright")
    url = parser.parse_args().url
    right = {True: [], False: []}
    for name, requests in REQUESTS.items():
        for request in requests:
            body = {"messages": [{"role": "user", "content": request}], "tools": TOOLS}
            body |= {"temperature": 0, "max_tokens": 128}
            reply = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=600).json()
            calls = reply["choices"][0]["message"].get("tool_calls") or []
            called = [call["function"]["name"] for call in calls]
            right[name is not None].append(called == ([name] if name else []))
            print(f"{request:50} {called}")
    for needs_tool, label in ((True, "just the right tool"), (False, "rightly no call")):
        print(f"{label}: {sum(right[needs_tool])} of {len(right[needs_tool])}")


if __name__ == "__main__":
    main()
