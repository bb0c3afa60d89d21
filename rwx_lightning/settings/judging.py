"""The settings of judges, and of a server that generates."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    model_validator,
)

from rwx_lightning.settings.common import NonNegative, Settings, UserPath


class Seat(Settings):
    """One model at one server. A question may be put to several."""

    model: str
    base_url: str
    api_key_env: str


class EndpointSettings(Settings):
    """How an OpenAI-compatible server is reached, and how much it may be asked."""

    base_url: Annotated[str, Field(pattern=r"^https?://")] | None
    api_key_env: str = Field(pattern=r"^[A-Z][A-Z0-9_]*$")  # A variable's name, which no key looks like.
    concurrency: int = Field(ge=1, le=1024)
    retries: int = Field(ge=0)
    attempts: PositiveInt
    timeout: float = Field(gt=0)
    max_tokens: PositiveInt
    context_tokens: PositiveInt
    token_budget: Annotated[int, Field(ge=0)] | None
    extra_body: dict[str, Any]


class JudgeSettings(EndpointSettings):
    """`judge`: the default model, and the `seats` that replace it for some questions."""

    model: str | None
    temperature: NonNegative
    structured: bool
    prompts: UserPath | None
    cache_dir: UserPath | None
    seats: dict[str, list[dict[Literal["model", "base_url", "api_key_env"], str]]]

    def seat(self, question: str, number: int) -> Seat:
        """Who casts this vote on a question. Its listed seats take turns, and the defaults fill in what they omit."""
        defaults = self.model_dump(include=set(Seat.model_fields))
        listed = self.seats.get(question) or [{}]
        return Seat(**defaults | listed[number % len(listed)])

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.base_url) != bool(self.model):
            raise ValueError("set both base_url and model")
        return self
