"""The settings of `review`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rwx_lightning.settings.common import ReadSettings, Settings, UserPath


class EditorSettings(Settings):
    """Potato's own options for `trajectory_edit`."""

    editable_fields: list[Literal["thought", "action", "observation"]] = Field(min_length=1)
    show_diff: bool
    show_edit_distance: bool
    allow_reset: bool
    require_reason_on_edit: bool
    edit_final_answer: bool


class ReviewSettings(ReadSettings):
    """All of conf/review.yaml."""

    action: Literal["open", "collect"]
    input: UserPath | None
    output: UserPath
    dropped: UserPath | None
    select: Literal["all", "flagged", "failed"]
    editor: EditorSettings
    port: int = Field(ge=0, le=65535)
    serve: bool
    keep_unedited: bool

    @model_validator(mode="after")
    def _has_something_to_collect(self) -> Self:
        if self.action == "collect" and not (self.input and self.input.exists()):
            raise ValueError("input: name the folder of a Potato project")
        return self
