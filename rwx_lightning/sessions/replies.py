"""A new turn, whether a server or a local model wrote it."""

from typing import NamedTuple

from rwx_lightning.sessions.schema import Json, Message


class Reply(NamedTuple):
    """A turn that a model wrote."""

    message: Json
    is_cut_off: bool = False  # By the limit on its tokens.
    has_unreadable_call: bool = False  # The call is then still in the message's text.

    def as_turn(self, index: int) -> Message:
        """The message for this place in a session. Its calls get ids of nine characters, which every template takes."""
        fields = dict(self.message)
        if calls := fields.get("tool_calls"):
            fields["tool_calls"] = [call | {"id": f"c{index:05}{number:03}"} for number, call in enumerate(calls)]
        if self.is_cut_off or self.has_unreadable_call:  # Such a turn must not be imitated, however the session ends.
            fields["weight"] = 0
        return Message.model_validate(fields)
