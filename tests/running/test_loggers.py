"""TensorBoard and MLflow, read back with their own libraries."""

import os
import sys
from unittest import mock

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from rwx_lightning.errors import InputError
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running.tracking import build_tracker
from rwx_lightning.settings.training import LoggerSettings
from tests.commands import files, refusal
from tests.samples import answer, session, user, write
from tests.servers import serving

SECRET = "Zebras"


@pytest.fixture(autouse=True)
def store(tmp_path):
    """MLflow keeps runs in a folder, which is seconds quicker to set up than its database."""
    address = (tmp_path / "store").as_uri()
    variables = {"MLFLOW_TRACKING_URI": address, "MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with mock.patch.dict(os.environ, variables):
        import mlflow

        mlflow.set_tracking_uri(address)
        yield mlflow.MlflowClient(address)


def mlflow_runs(store):
    return store.search_runs([store.get_experiment_by_name("rwx_lightning").experiment_id])


def logged(kind, run_dir, store):
    """Each point as `(name, step, value)`, as often as it was logged."""
    if kind == "mlflow":
        (run,) = mlflow_runs(store)
        points = [point for name in run.data.metrics for point in store.get_metric_history(run.info.run_id, name)]
        return sorted((point.key, point.step, point.value) for point in points)
    events = [event for file in run_dir.glob("tensorboard/*") for event in LegacyEventFileLoader(str(file)).Load()]
    values = [(value, event.step) for event in events for value in event.summary.value]
    return sorted((value.tag, step, value.simple_value) for value, step in values if "hp" not in value.tag)


def points_of(rows):
    points = [(name, row["step"], value) for row in rows for name, value in row.items() if name != "step"]
    return [(name, step, pytest.approx(value)) for name, step, value in sorted(points)]


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow"])
def test_a_run_logs_its_metrics_and_no_session_text(train, tmp_path, store, kind):
    path = write(tmp_path, [session(f"{SECRET}{n}", user(f"{SECRET} {n}"), answer(SECRET)) for n in range(4)])
    run = train(f"logger={kind}", f"data.path={path}", "data.val_fraction=0.5", "privacy=none")
    assert logged(kind, run, store) == points_of(RunFolder(run).history())
    stored = b"".join((files(run / kind) | files(tmp_path / "store")).values())
    assert b"loss.lambda" in stored or mlflow_runs(store)[0].data.params["loss.lambda"] == "1.0"
    assert SECRET.encode() not in stored


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow"])
def test_a_resumed_run_logs_each_step_once(tmp_path, store, kind):
    rows = [{"step": step, "train/loss": 1 / step, "val/loss": 2 / step} for step in range(1, 9)]
    # The service is first ahead of the checkpoint, and then behind it.
    for checkpoint, stop in [(0, 3), (2, 4), (6, 8)]:
        tracker = build_tracker(LoggerSettings(kind=kind), tmp_path, {"trainer": {"max_steps": stop}})
        tracker.start(rows[:checkpoint])
        for row in rows[checkpoint:stop]:
            tracker.log({"step": row["step"], "train/loss": row["train/loss"]})
            if row["step"] != 3 or checkpoint:  # The first kill came during a validation.
                tracker.log({"step": row["step"], "val/loss": row["val/loss"]})
        tracker.log({"step": 2, "val/loss": 0})  # A finished run that is resumed validates again.
        tracker.finish(failed=stop < 8)
    assert logged(kind, tmp_path, store) == points_of(rows)


def test_a_deleted_mlflow_run_is_replaced_with_its_history(tmp_path, store):
    rows = [{"step": 1, "train/loss": 0.5}]
    build_tracker(LoggerSettings(kind="mlflow"), tmp_path, {}).start(rows)
    store.delete_run(mlflow_runs(store)[0].info.run_id)
    build_tracker(LoggerSettings(kind="mlflow"), tmp_path, {}).start(rows)
    assert logged("mlflow", tmp_path, store) == points_of(rows)


def test_training_outlives_mlflow(tmp_path, store, capsys):
    tracker = build_tracker(LoggerSettings(kind="mlflow"), tmp_path, {})
    tracker.start([])
    store.delete_run(mlflow_runs(store)[0].info.run_id)
    for step in (1, 2):
        tracker.log({"step": step, "train/loss": 0.5})
    tracker.finish(failed=False)
    assert capsys.readouterr().out.count("WARNING: MLflow is sent no more") == 1


def test_an_address_that_is_no_mlflow_server_is_named(tmp_path):
    with serving(lambda path, body: {}) as address:
        tracker = build_tracker(LoggerSettings(kind="mlflow", tracking_uri=address), tmp_path, {})
        with pytest.raises(InputError, match=r"logger\.tracking_uri: MLflow did not start"):
            tracker.start([])


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow"])
def test_a_missing_package_names_its_extra(train, capsys, monkeypatch, kind):
    monkeypatch.setitem(sys.modules, kind, None)
    assert refusal(train, capsys, f"logger={kind}").endswith(f"pip install 'rwx-lightning[{kind}]'")
