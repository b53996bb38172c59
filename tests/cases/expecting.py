"""Compares a reply with what a case expects."""


def differences(expect, answer, prose=str.strip):
    """Each expected field that the answer does not have, with the value that it has."""
    if answer.error:
        return {"error": answer.error}
    found = {
        "calls": [list(call) for call in answer.calls],
        "content": prose(answer.text),
        "reasoning": prose(answer.reasoning),
        "finish": answer.finish,
    }
    wanted = {
        key: prose(value) if isinstance(value, str) else value for key, value in expect.items()
    }
    return {key: value for key, value in found.items() if wanted.get(key, value) != value}
