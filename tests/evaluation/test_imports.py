"""A task that needs no local model does not wait for torch to load."""

from tests.commands import program

IMPORT_TASKS = """
import sys

import rwx_lightning.evaluate
import rwx_lightning.evaluation.ab.task
import rwx_lightning.evaluation.regenerate.from_server
import rwx_lightning.evaluation.regenerate.task
import rwx_lightning.evaluation.rollouts.served_agent
import rwx_lightning.evaluation.rollouts.task
import rwx_lightning.evaluation.tool_errors.task
import rwx_lightning.improve

print("torch" in sys.modules)
"""


def test_tasks_without_a_local_model_do_not_import_torch(tmp_path):
    assert program(tmp_path, "-c", IMPORT_TASKS).strip() == "False"
