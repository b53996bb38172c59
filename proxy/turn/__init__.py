"""A turn: a short, bounded series of completions that continue one text.

`plan.py` decides what to ask next and does no I/O. It is a generator, as httpx's `auth_flow` is:

    outcome = yield Read(turn, "reply", prompt)

`run.py` carries each step out and sends its result back in. For a `Read` it passes the model's
tokens through a new `Gate`, which lets text, reasoning and good calls out at once, holds back the
rest, and ends in a frozen `Outcome`. From that the plan sees what is still owed to the client.
"""
