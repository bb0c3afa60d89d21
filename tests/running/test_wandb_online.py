"""W&B's real client, against a stand-in for its server."""

import json

from tests.commands import program
from tests.servers import serving

LOG_THEN_RESUME = """
from pathlib import Path
from rwx_lightning.running.tracking import build_tracker
from rwx_lightning.settings.training import LoggerSettings
rows = [{"step": step, "train/loss": 1 / step} for step in range(1, 9)]
# The server is first ahead of the checkpoint, and then behind it.
for checkpoint, stop in [(0, 3), (2, 4), (6, 8)]:
    tracker = build_tracker(LoggerSettings(kind="wandb", project="project"), Path.cwd(), {})
    tracker.start(rows[:checkpoint])
    for row in rows[checkpoint:stop]:
        tracker.log(row)
    tracker.finish(False)
"""


class StandIn:
    def __init__(self):
        self.history, self.run_ids, self.views = [], set(), []

    def __call__(self, path, body):
        if "file_stream" in path:
            self.history += body.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            return {}
        variables, project = body.get("variables") or {}, {"name": "project", "entity": {"name": "team"}}
        if "upsertBucket" in body.get("query", ""):
            self.run_ids |= {variables.get("name")} - {None}
            return {
                "data": {"upsertBucket": {"bucket": {"id": "1", "name": variables.get("name"), "project": project}}}
            }
        if "historyTail" in body.get("query", ""):
            counts = {"historyLineCount": len(self.history), "eventsLineCount": 0, "logLineCount": 0}
            tails = {"historyTail": json.dumps(self.history[-1:]), "eventsTail": "[]", "summaryMetrics": "{}"}
            run = {"id": "1", "name": variables["name"], "config": "{}", "wandbConfig": '{"t": {}}', **counts, **tails}
            return {"data": {"model": project | {"bucket": run if self.history else None}}}
        if "createRunFiles" in body.get("query", ""):
            return {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}}
        if "upsertView" in body.get("query", ""):
            self.views.append(variables)
            return {"data": {"upsertView": {"view": {"id": "1", "name": "nw-one-v"}, "inserted": True}}}
        return {"data": {"viewer": {"id": "1", "entity": "team", "username": "user", "teams": {"edges": []}}}}


def test_a_resumed_run_sends_each_step_once_and_the_workspace_is_saved(tmp_path):
    with serving(server := StandIn()) as address:
        variables = {"WANDB_BASE_URL": address, "WANDB_API_KEY": "0" * 40}
        program(tmp_path, "-c", LOG_THEN_RESUME, **variables)
        output = program(tmp_path, "-m", "rwx_lightning.dashboard", "project=project", **variables)
    assert [json.loads(row)["step"] for row in server.history] == list(range(1, 9))
    assert len(server.run_ids) == 1
    (view,) = server.views
    assert (view["entityName"], view["projectName"]) == ("team", "project")
    assert "val/hint_effect" in view["spec"]
    assert "Workspace: " in output
