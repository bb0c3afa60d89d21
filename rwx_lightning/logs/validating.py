"""Check a session's normalised fields against the schema, and give it an id that no other session has."""

from pydantic import ValidationError

from rwx_lightning.doubling import first_failing
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.sessions.values import RecordError

_FIELD_ORDER = tuple(Session.model_fields)
_TEXT_FIELDS = {"id", "outcome", "group", "user_id"}
_ABSENT_IF_BLANK = {*_TEXT_FIELDS, "opted_out"}
_LONGEST_ID_IN_ERROR = 80


def is_blank(value: object) -> bool:
    return value is None or not str(value).strip()


def validated_session(fields: Json) -> tuple[Session, Json]:
    """The session, and the same as plain JSON values, which are quicker to write."""
    for key in fields.keys() & _ABSENT_IF_BLANK:
        if is_blank(fields[key]):
            del fields[key]
        elif key in _TEXT_FIELDS and type(fields[key]) is int:
            fields[key] = str(fields[key])
    if "outcome" in fields:
        fields["outcome"] = str(fields["outcome"]).strip().lower()
    known_fields = {key: fields[key] for key in _FIELD_ORDER if key in fields}
    fields = known_fields | fields  # Unknown fields come last.

    try:
        return Session.model_validate(fields, strict=True), fields
    except ValidationError:  # Perhaps a value only needs converting, such as "true" to true.
        session = Session.model_validate(fields)
        return session, session.model_dump(exclude_unset=True)


class SessionIds:
    """The ids that the sessions of one pass over the input have taken."""

    def __init__(self) -> None:
        self._taken_at: dict[str, str] = {}

    def claim(self, wanted: str, where: str, may_recur: bool) -> str:
        """Take an id for the session at `where`. If it is taken and `may_recur`, the next are `ID#2`, `ID#3`, ..."""
        session_id = wanted
        if wanted in self._taken_at:
            if not may_recur:
                raise RecordError(
                    f"duplicate id {wanted[:_LONGEST_ID_IN_ERROR]!r}, first at {self._taken_at[wanted]}; "
                    "make ids unique or, if the records are requests of one session, call the field session_id"
                )
            earlier_copies = first_failing(lambda copies: f"{wanted}#{copies + 1}" in self._taken_at)
            session_id = f"{wanted}#{earlier_copies + 1}"
        self._taken_at[session_id] = where
        return session_id
