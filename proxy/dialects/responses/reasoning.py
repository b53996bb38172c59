"""`encrypted_content`, in which a client carries reasoning back when nothing is stored.

It is encoded and not encrypted. The same item shows the reasoning in the clear, and with no key
any replica can read it, also after a restart.
"""

import base64

_PREFIX = "callwright.1."


def pack(reasoning: str) -> str:
    return _PREFIX + base64.b64encode(reasoning.encode(errors="replace")).decode()


def unpack(content: object) -> str:
    """Empty for what another service wrote."""
    if not isinstance(content, str) or not content.startswith(_PREFIX):
        return ""
    try:
        return base64.b64decode(content.removeprefix(_PREFIX)).decode()
    except ValueError:
        return ""
