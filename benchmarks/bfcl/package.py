"""What is used of `bfcl-eval` (Apache-2.0): its data, its checkers and its simulated services.

It is installed with `--no-deps`. Its executor passes calls to `eval`, so calls are dispatched here.
"""

import ast
import importlib
import inspect
import json
import sys
from contextlib import suppress
from copy import deepcopy
from importlib.resources import files
from types import ModuleType, SimpleNamespace
from typing import Any

from bfcl_eval.constants.enums import Language
from bfcl_eval.constants.executable_backend_config import (
    CLASS_FILE_PATH_MAPPING,
    MULTI_TURN_FUNC_DOC_FILE_MAPPING,
    STATELESS_CLASSES,
)
from bfcl_eval.constants.type_mappings import GORILLA_TO_OPENAPI

Json = dict[str, Any]

# The checker imports a table of every hosted model, and with it their clients. It reads only whether the model may
# have dots in its tools' names.
_MODEL = "local"
_models: Any = ModuleType("bfcl_eval.constants.model_config")
_models.MODEL_CONFIG_MAPPING = {_MODEL: SimpleNamespace(underscore_to_dot=False)}
sys.modules[_models.__name__] = _models
_single_turn = importlib.import_module("bfcl_eval.eval_checker.ast_eval.ast_checker")
_multi_turn = importlib.import_module("bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker")


def _records(name: str) -> list[Json]:
    return [json.loads(line) for line in (files("bfcl_eval") / "data" / name).read_bytes().splitlines()]


def entries(category: str) -> list[Json]:
    """A category's questions, each with its `ground_truth`."""
    answers = _records(f"possible_answer/BFCL_v4_{category}.json")
    return [answer | question for question, answer in zip(_records(f"BFCL_v4_{category}.json"), answers, strict=True)]


def functions_of(service: str) -> list[Json]:
    return _records(f"multi_turn_func_doc/{MULTI_TURN_FUNC_DOC_FILE_MAPPING[service]}")


def as_tool(function: Json) -> Json:
    shown = {"name": function["name"], "description": function["description"]}
    return {"type": "function", "function": shown | {"parameters": _json_schema(function["parameters"])}}


def _json_schema(schema: Json) -> Json:
    """BFCL has Python's names for types."""
    converted = dict(schema)
    if "type" in schema:
        converted["type"] = GORILLA_TO_OPENAPI[schema["type"]]
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    if "properties" in schema:
        converted["properties"] = {name: _json_schema(part) for name, part in schema["properties"].items()}
    return converted


def calls_are_right(functions: list[Json], calls: list[Json], answers: list[Json], category: str) -> bool:
    """Each call is `{name: arguments}`. An answer has a list of the accepted values in place of each argument."""
    return _single_turn.ast_checker(functions, calls, answers, Language.PYTHON, category, _MODEL)["valid"]


class Services:
    """The simulated services of a multi-turn task, and the results that they have given."""

    def __init__(self, names: list[str], configs: Json) -> None:
        self.results: list[str] = []
        self._instances = {}
        self._methods = {}
        for name in names:
            instance = getattr(importlib.import_module(CLASS_FILE_PATH_MAPPING[name]), name)()
            if name not in STATELESS_CLASSES:
                instance._load_scenario(deepcopy(configs.get(name, {})), long_context=False)
            self._instances[name] = instance
            self._methods |= {doc["name"]: getattr(instance, doc["name"]) for doc in functions_of(name)}

    def parsed(self, source: str) -> Json:
        """A gold call, which is written as Python, with a name for each argument."""
        call: Any = ast.parse(source, mode="eval").body
        names = list(inspect.signature(self._methods[call.func.id]).parameters)
        given = dict(zip(names, call.args, strict=False)) | {keyword.arg: keyword.value for keyword in call.keywords}
        arguments = {name: ast.literal_eval(value) for name, value in given.items()}
        return {"name": call.func.id, "arguments": json.loads(json.dumps(arguments))}

    def call(self, name: str, arguments: Json) -> str:
        result = self._methods[name](**deepcopy(arguments))
        self.results.append(json.dumps(result, default=str))
        if isinstance(result, dict) and "error" in result:
            raise ValueError(result["error"])
        return self.results[-1]

    def replay(self, call: Json) -> str:
        """Make a gold call. Some of those fail, on purpose."""
        with suppress(ValueError):
            self.call(**call)
        return self.results[-1]

    def match(self, gold: "Services", first_result: int) -> bool:
        """Whether the state is the gold one, and every gold result from `first_result` on was seen."""
        has_state = _multi_turn.state_checker(self._instances, gold._instances)["valid"]
        return has_state and _multi_turn.response_checker(self.results, gold.results[first_result:], 0)["valid"]
