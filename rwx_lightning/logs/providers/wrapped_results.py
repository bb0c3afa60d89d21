"""Tool results that a framework wraps in an object of its own, which it takes off before the model sees them."""

from typing import Any

from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_text, decoded

_VERCEL_FAILS = {"text": False, "json": False, "content": False, "error-text": True, "error-json": True}  # By `type`.
_MICROSOFT_OPENING = '{"type": "function_result"'


def unwrapped(content: Any) -> Json:
    """The fields of the result's message: its `content`, and `is_error` if the wrapper reports a failure."""
    if isinstance(content, str) and content.startswith(_MICROSOFT_OPENING):
        content = decoded(content)
    if not isinstance(content, dict):
        return {"content": content}
    kind = str(content.get("type"))
    if kind == "function_result" and "call_id" in content:
        value = content.get("result") or content.get("exception")
        has_failed = bool(content.get("exception"))
    elif kind in _VERCEL_FAILS and content.keys() - {"providerOptions"} == {"type", "value"}:
        value = content["value"] if kind == "content" else as_text(content["value"])
        has_failed = _VERCEL_FAILS[kind]
    else:
        return {"content": content}
    if has_failed:
        return {"content": value, "is_error": True}
    return {"content": value}
