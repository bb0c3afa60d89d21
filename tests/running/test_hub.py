"""`export push_to=...`, against a stand-in for the Hub that answers inside this process."""

import base64
import json
from functools import partial

import httpx2
import pytest
from huggingface_hub import HfApi, constants

from rwx_lightning import export
from rwx_lightning.errors import InputError
from rwx_lightning.running.exporting.hub import Repository
from tests.commands import in_process, refusal
from tests.samples import answer, session, user, write

ENDPOINT = "http://127.0.0.1:1"
REPOSITORY = "/api/models/me/agent"


class StandInHub:
    """Holds the repository `me/agent`. Its `private` is None until it exists."""

    def __init__(self):
        self.private = None
        self.files = {}
        self.is_full = False

    def answer(self, request):
        assert str(request.url).startswith(f"{ENDPOINT}/")
        if request.headers.get("authorization") != "Bearer hf_test":
            return httpx2.Response(401, json={"error": "Invalid token"})
        path, body = request.url.path, request.read()
        if path in ("/api/whoami-v2", "/api/validate-yaml"):
            return httpx2.Response(200, json={})
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        if self.private is None:
            return httpx2.Response(404, headers={"X-Error-Code": "RepoNotFound"})
        if path == REPOSITORY:
            return httpx2.Response(200, json={"id": "me/agent", "private": self.private})
        if path == f"{REPOSITORY}/tree/main":
            listed = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in self.files]
            return httpx2.Response(200, json=listed)
        if path == f"{REPOSITORY}/preupload/main":
            files = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            return httpx2.Response(200, json={"files": files})
        assert path == f"{REPOSITORY}/commit/main"
        return self._commit(map(json.loads, body.splitlines()))

    def _create(self, asked):
        status = 409
        if self.private is None:
            status = 200
            self.private = asked.get("visibility") == "private"
        return httpx2.Response(status, json={"url": f"{ENDPOINT}/me/agent"})

    def _commit(self, operations):
        if self.is_full:
            return httpx2.Response(403, json={"error": "Storage limit reached"})
        for operation in operations:
            if operation["key"] == "file":
                self.files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
            elif operation["key"] == "deletedFile":
                del self.files[operation["value"]["path"]]
        return httpx2.Response(200, json={"commitUrl": f"{ENDPOINT}/me/agent/commit/1", "commitOid": "1"})


@pytest.fixture
def hub(monkeypatch):
    """The client's transport is replaced too, so no request opens a socket, whatever its address."""
    stand_in = StandInHub()
    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda _, request: stand_in.answer(request))
    monkeypatch.setattr(constants, "ENDPOINT", ENDPOINT)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)  # It has a client of its own.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    assert HfApi().endpoint == ENDPOINT
    return stand_in


def test_an_export_is_pushed_privately_and_never_into_a_public_repository(train, hub, tmp_path, capsys):
    train(f"data.path={write(tmp_path, [session('one', user('Hi'), answer('Hello.'))])}", "trainer.max_steps=1")
    push = partial(in_process, export, "run_dir=run", "push_to=me/agent")
    push("output=out", "format=adapter")
    assert hub.private is True
    assert hub.files == {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    assert f"Pushed to {ENDPOINT}/me/agent" in capsys.readouterr().out

    hub.private = False
    assert "me/agent is public" in refusal(push, capsys, "output=refused")
    assert "OWNER/NAME" in refusal(push, capsys, "output=refused", "push_to=agent")
    assert not (tmp_path / "refused").exists()


def test_a_push_replaces_earlier_weights_and_names_what_stops_it(hub, tmp_path, monkeypatch):
    hub.files = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"old", "LICENSE": b"mine"}
    (tmp_path / "model.safetensors").write_bytes(b"new")
    Repository("me/agent", private=False).push(tmp_path)
    assert (hub.private, hub.files) == (False, {"LICENSE": b"mine", "model.safetensors": b"new"})

    hub.is_full = True
    with pytest.raises(InputError, match=r"cannot push to me/agent: .*the export is whole"):
        Repository("me/agent", private=False).push(tmp_path)
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    with pytest.raises(InputError, match="cannot sign in"):
        Repository("me/agent", private=True)
