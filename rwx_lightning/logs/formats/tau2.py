"""tau2-bench results: one document of simulations, with the policy outside them. The user may call tools too."""

from collections.abc import Iterator

from rwx_lightning.logs.formats.tau import outcome
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import take


def matches(record: Json) -> bool:
    return "simulations" in record or (
        "termination_reason" in record and "reward_info" in record and "outcome" not in record
    )


def read(record: Json) -> Iterator[Item]:
    environment = (record.get("info") or {}).get("environment_info") or {}
    tools = [
        {"name": name, "description": tool.get("doc"), "parameters": tool.get("params")}
        for name, tool in (environment.get("tool_defs") or {}).items()
    ]
    for simulation in record.get("simulations", [record]):
        policy = take(simulation, "policy") or environment.get("policy")
        messages, unseen = [{"role": "system", "content": policy}] if policy else [], []
        for message in (one for many in simulation["messages"] or [] for one in many.get("tool_messages") or [many]):
            if message.get("requestor") == "user" or (message["role"] == "user" and message.get("tool_calls")):
                unseen.append(message)  # The agent is shown neither the user's calls nor their results.
                continue
            if message["role"] == "tool":
                message |= {"tool_call_id": take(message, "id"), "is_error": take(message, "error")}
            elif message["role"] == "assistant" and message.get("turn_idx") == 0 and not message.get("usage"):
                message["weight"] = 0  # The benchmark's own greeting.
            returned = (message.get("raw_data") or {}).get("message") or {}
            if message["role"] == "assistant" and returned.get("reasoning_content"):
                message["reasoning_content"] = returned["reasoning_content"]
            messages.append(message)
        domain = environment.get("domain_name")
        yield simulation | {
            "outcome": outcome((simulation.get("reward_info") or {}).get("reward")),
            "group": f"{domain}/{simulation['task_id']}" if domain else simulation["task_id"],
            "tools": list(tools),
            "messages": messages,
            **({"user_tool_messages": unseen} if unseen else {}),
        }
