"""Environments for the tests. Each session's process imports this file, so it imports little."""

import asyncio
import os
import random
import subprocess
import sys
import time
from pathlib import Path


class Counter:
    """In TRL's form, with nothing of ours."""

    def reset(self, target, **task):
        self.value = 0
        self.target = target
        return f" Reach {target}."

    def add(self, step: int) -> int:
        """Add to the counter.

        Args:
            step: How much.
        """
        if step < 0:
            raise ValueError("step must be positive")
        self.value += step
        return self.value

    async def read(self) -> dict:
        """Read the counter."""
        await asyncio.sleep(0)
        return {"value": self.value}

    def get_reward(self):
        return self.value / self.target

    def _secret(self):
        return "called"


class Coach(Counter):
    def _get_user_reply(self, messages):
        return "Go on." if self.value < self.target and len(messages) < 6 else None

    def _get_feedback(self, messages):
        if self.value > self.target:
            return {"turn": 1, "hint": "Add less.", "faulty_span": str(self.value)}
        return None


class Fragile:
    def reset(self, prompt, fault=None, pid_file=None):
        self.fault = fault
        self.pid_file = pid_file
        if fault == "reset":
            raise KeyError("no such record")
        return f" {random.random()}"

    def act(self) -> str:
        """Act."""
        if self.fault == "hang":
            Path(self.pid_file).write_text(str(subprocess.Popen(["sleep", "600"]).pid))
            time.sleep(600)
        if self.fault == "crash":
            os.abort()
        return "done"

    def get_reward(self):
        return float("nan") if self.fault == "reward" else 1.0

    def _get_feedback(self, messages):
        return {"turn": 0} if self.fault == "feedback" else None


class Undocumented(Counter):
    def subtract(self, step):
        pass


class Answered:
    """It has no tools of its own."""

    def reset(self, **task):
        pass

    def get_reward(self, messages=()):
        return float(any(message["content"] == "5" for message in messages))


class Chatty(Answered):
    """It answers any turn, so that even a model with random weights plays several."""

    def _get_user_reply(self, messages):
        return f"Turn {len(messages)}, please."

    def _get_feedback(self, messages):
        return {"turn": 1, "hint": "Say 5."} if "hinted" in messages[0]["content"] else None

    def get_reward(self, messages=()):
        return float("hinted" not in messages[0]["content"])


def unscored():
    """A factory, whose class cannot be imported."""

    class Listed:
        def reset(self, **task):
            pass

        def _get_tools(self):
            return {"name": "crash", "parameters": {}}

        def _call_tool(self, name, arguments):
            os._exit(1)

    return Listed()


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("sums", log_level="CRITICAL")
    total = []

    @server.tool()
    def add(step: int) -> int:
        """Add to the total."""
        if step == 13:
            os._exit(1)
        total.append(step)
        return sum(total)

    if port := sys.argv[1:]:
        server.run("streamable-http", port=int(*port))
    else:
        server.run()
