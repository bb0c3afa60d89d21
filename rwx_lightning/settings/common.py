"""What all commands share: checking, paths, and how logs are read."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from rwx_lightning.errors import InputError, first_line, first_problem

HINT_FORMAT = "\n\n<hint>\n{hint}\n</hint>"

Privacy = Literal["drop", "pseudonymize", "none"]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseModel):
    """A group of keys. An unknown key is refused, since it is likely a misspelt one."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


def validated[S: Settings](kind: type[S], /, **values: Any) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        key, cause = first_problem(error)
        if not key:  # A check across keys names them itself.
            raise InputError(f"{cause}.") from None
        raise InputError(f"{key}: {cause}.") from None


def _has_place_for_hint(text: str) -> str:
    if text.count("{hint}") != 1:
        raise ValueError("put {hint} in it exactly once")
    return text


HintFormat = Annotated[str, AfterValidator(_has_place_for_hint)]


# A name that ends as YAML's do, or a plain path. Taken for a regular expression, it would quietly match nothing.
_FILE_NAME = re.compile(
    r".*\.ya?ml|[\w~./-]+\.(y[aml]{1,4}|jsonl?|toml|txt|ini|cfg|conf)|(~|\.\.?)/[\w./-]+", re.IGNORECASE
)


def _patterns(value: Any) -> Any:
    """One pattern for all tools, a mapping by tool, or a YAML file with either."""
    if isinstance(value, str | Path) and _FILE_NAME.fullmatch(str(value).strip()):
        value = _read_patterns(str(value).strip())
    if isinstance(value, str):
        return {"default": value}
    return value or {}


def _read_patterns(name: str) -> Any:
    if not name.lower().endswith((".yaml", ".yml", ".json")):
        raise ValueError(f"{name} looks like a file; name a .yaml file, or put a regular expression in (?:...)")
    try:
        return yaml.safe_load(Path(name).expanduser().read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"cannot read {name} ({first_line(error)})") from None


ErrorPatterns = Annotated[dict[str, re.Pattern[str] | None], BeforeValidator(_patterns)]


class ReadSettings(Settings):
    """How logs are read, in every command that reads them."""

    format: str | dict[str, Any] = "detect"
    tools: UserPath | None = None
    error_pattern: ErrorPatterns = {}
    bad_records: UserPath | None = None
    opt_out_list: UserPath | None = None


class ConvertSettings(ReadSettings):
    """All of conf/convert.yaml."""

    input: UserPath
    output: UserPath
    system_prompt: UserPath | None = None
