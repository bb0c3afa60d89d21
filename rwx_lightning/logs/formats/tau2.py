"""tau2-bench results: one document of simulations, with the policy outside them. The user may call tools too."""

from collections.abc import Iterator

from rwx_lightning.logs.formats.tau import outcome
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import take


def matches(record: Json) -> bool:
    is_one_simulation = "termination_reason" in record and "reward_info" in record and "outcome" not in record
    return "simulations" in record or is_one_simulation


def read(record: Json) -> Iterator[Item]:
    info = record.get("info") or {}
    environment = info.get("environment_info") or {}
    definitions = environment.get("tool_defs") or {}
    tools = [
        {"name": name, "description": definition.get("doc"), "parameters": definition.get("params")}
        for name, definition in definitions.items()
    ]
    for simulation in record.get("simulations", [record]):
        yield _session(simulation, environment, tools)


def _session(simulation: Json, environment: Json, tools: list[Json]) -> Json:
    messages = []
    policy = take(simulation, "policy") or environment.get("policy")
    if policy:
        messages.append({"role": "system", "content": policy})
    user_tool_messages = []  # The agent is shown neither the user's calls nor their results.
    for message in _single_messages(simulation):
        if message.get("requestor") == "user" or (message["role"] == "user" and message.get("tool_calls")):
            user_tool_messages.append(message)
        else:
            _respell(message)
            messages.append(message)

    reward_info = simulation.get("reward_info") or {}
    session = simulation | {"outcome": outcome(reward_info.get("reward"))}
    domain = environment.get("domain_name")
    session["group"] = f"{domain}/{simulation['task_id']}" if domain else simulation["task_id"]
    session["tools"] = list(tools)
    session["messages"] = messages
    if user_tool_messages:
        session["user_tool_messages"] = user_tool_messages
    return session


def _single_messages(simulation: Json) -> Iterator[Json]:
    """The results of parallel calls are logged as one entry."""
    for entry in simulation["messages"] or []:
        yield from entry.get("tool_messages") or [entry]


def _respell(message: Json) -> None:
    if message["role"] == "tool":
        message["tool_call_id"] = take(message, "id")
        message["is_error"] = take(message, "error")
    elif message["role"] == "assistant":
        if message.get("turn_idx") == 0 and not message.get("usage"):  # The benchmark wrote this greeting itself.
            message["weight"] = 0
        api_response = message.get("raw_data") or {}
        api_message = api_response.get("message") or {}
        if api_message.get("reasoning_content"):
            message["reasoning_content"] = api_message["reasoning_content"]
