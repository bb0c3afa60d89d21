"""Find a record's session, user and time, under the many names that logs give them."""

from typing import Any

from rwx_lightning.sessions.schema import Json

_SESSION_KEYS = ("session_id", "sessionId", "conversation_id", "conversationId", "thread_id", "chat_id", "conversation")
_USER_KEYS = ("user_id", "userId", "user", "safety_identifier", "end_user", "user_api_key_end_user_id")
_TIME_KEYS = ("timestamp", "start_time", "startTime", "created_at", "createdAt", "created", "time", "ts")


def _find(record: Json, keys: tuple[str, ...]) -> Any:
    """The first text or number under one of the keys, in the record or else in its metadata."""
    for place in (record, record.get("metadata")):
        if not isinstance(place, dict):
            continue
        for key in keys:
            if key in place and type(place[key]) in (str, int, float) and place[key] != "":
                return place[key]
    return None


def time_of(record: Json) -> Any:
    return _find(record, _TIME_KEYS)


def user_of(record: Json) -> Any:
    return _find(record, _USER_KEYS)


def session_id(record: Json) -> str | None:
    conversation = record.get("conversation")
    logged_id = conversation.get("id") if isinstance(conversation, dict) else _find(record, _SESSION_KEYS)
    if logged_id in (None, ""):
        return None
    return str(logged_id)
