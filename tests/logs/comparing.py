"""The parts of converted sessions that tests compare."""


def essence(messages):
    """What is trained on, with each result's call by its place."""
    ids = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    return [
        (
            *(message.get(key) for key in ("role", "content", "reasoning_content", "weight")),
            [call["function"] for call in message.get("tool_calls", [])],
            message["role"] == "tool" and ids.index(message["tool_call_id"]),
        )
        for message in messages
    ]


def trained(sessions):
    """The texts of the turns that are not context."""
    turns = [message for session in sessions for message in session["messages"] if message["role"] == "assistant"]
    return sorted(turn["content"] for turn in turns if turn.get("weight") != 0)


def outline(session):
    """A line for each message: its role, `<reasoning>`, text and calls. `~` marks context, and `!` a failure."""
    lines = []
    for message in session["messages"]:
        mark = "~" * (message.get("weight") == 0) + "!" * bool(message.get("is_error"))
        thought = message.get("reasoning_content") and f"<{message['reasoning_content']}>"
        functions = [call["function"] for call in message.get("tool_calls", [])]
        calls = [function["name"] + function["arguments"].replace(" ", "") for function in functions]
        others = [f"[{part['type']}]" for part in message.get("other_parts", [])]
        lines.append(" ".join(filter(None, [message["role"] + mark, thought, message["content"], *calls, *others])))
    return lines
