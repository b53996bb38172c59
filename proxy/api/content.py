"""A message's content."""

from proxy.errors import RequestError


def text_parts(content: object, where: str) -> tuple[str, ...]:
    """The texts of a string or a list of parts. Any other kind of part is refused."""
    if content is None or isinstance(content, str):
        return () if content is None else (content,)
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind = part.get("type", "text") if isinstance(part, dict) else None
        if kind is not None and not str(kind).endswith("text") and kind != "refusal":
            raise RequestError(
                f"{where}: content of type {kind!r} is not supported. "
                "callwright takes text only, and no images, audio or files"
            )
        text = part.get("text", part.get("refusal")) if isinstance(part, dict) else part
        if not isinstance(text, str):
            raise RequestError(f"{where}: content must be a string or a list of text parts")
        texts.append(text)
    return tuple(texts)
