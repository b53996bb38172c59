"""Reads the inspector's data routes, as its page does."""

from tests.serving import wait_for


def rows(client):
    """The oldest first, once all have ended. A turn ends just after its last byte is sent."""

    def ended():
        listed = client.get("/inspector/turns").json()["rows"][::-1]
        return listed if not any(row["running"] for row in listed) else None

    return wait_for(ended)


def latest(client):
    return client.get(f"/inspector/turns/{rows(client)[-1]['id']}").json()


def part(client, turn, name):
    return client.get(f"/inspector/turns/{turn['id']}/{name}")


def prompts(client, turn):
    numbers = range(1, len(turn["steps"]) + 1)
    return [part(client, turn, f"prompts/{number}").json()["text"] for number in numbers]


def notes(turn, kind):
    return [note["text"] for note in turn["notes"] if note["kind"] == kind]


def output(step):
    return "".join(text for _, text in step["output"])
