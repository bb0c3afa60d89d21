"""A Hugging Face dataset by name: from a folder, and from a stand-in for the Hub."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

import datasets
import huggingface_hub
import pytest

from rwx_lightning import InputError, SessionDataModule
from tests.samples import answer, session, tiny_tokenizer, user, write

COMMIT = "c" * 40
# A table would take the first for a time.
TRAIN = [session("t0", user("When?"), answer("2024-05-01")), session("t1", user("And then?"), answer("2024-05-02"))]
TEST = [session("held", user("Well?"), answer("Yes."))]
CARD = """---
configs:
- config_name: chats
  data_files: [{split: train, path: data/a.jsonl}, {split: test, path: data/b.jsonl}]
---
"""


@pytest.fixture(autouse=True)
def _local(tmp_path, monkeypatch):
    """`datasets` keeps its files in the test's folder, and reports to nobody."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "repository"
    (folder / "data").mkdir(parents=True)
    (folder / "README.md").write_text(CARD)
    write(folder, TRAIN, "data/a.jsonl")
    write(folder, TEST, "data/b.jsonl")
    return folder


@pytest.fixture
def hub(folder, monkeypatch):
    """Serves `folder` as the dataset team/logs."""
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    entries = [{"type": "file", "path": name, "size": len(files[name]), "oid": name} for name in files]
    entries.append({"type": "directory", "path": "data", "oid": "data"})

    def reply(path):
        if path.startswith("/datasets/team/logs/resolve/"):
            return files.get(path.split("/", 6)[6])
        if path.startswith("/api/datasets/team/logs/tree/"):
            parent = "".join(path.split("/", 7)[7:])
            return json.dumps([entry for entry in entries if entry["path"].rpartition("/")[0] == parent]).encode()
        return json.dumps({"id": "team/logs", "sha": COMMIT}).encode() if "/team/logs" in path else None

    class Handler(BaseHTTPRequestHandler):
        """Answers the requests that listing and downloading a dataset make."""

        def do_HEAD(self):
            body = reply(unquote(urlsplit(self.path).path))
            self.send_response(404 if body is None else 200)
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound" if "/team/logs" in self.path else "RepoNotFound")
                body = b""
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        assert huggingface_hub.hf_hub_url("team/logs", "README.md", endpoint=address).startswith(address)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        yield
        server.shutdown()


def loaded(path, **options):
    data = SessionDataModule(path, tiny_tokenizer(), privacy="none", **options)
    data.setup()
    return data


def test_a_dataset_gives_the_tokens_of_its_files(folder):
    data = loaded("hf:repository", val_path="hf:repository")
    assert data.store.ids() == ["t0", "t1", "held"]
    assert data.report.digest == loaded(folder / "data/a.jsonl", val_path=folder / "data/b.jsonl").report.digest
    assert loaded("hf:repository:chats:test").store.ids() == ["held"]
    assert data.settings.hub_datasets == []


def test_a_dataset_that_was_saved_to_disk_is_read():
    splits = {"train": datasets.Dataset.from_list(TRAIN), "test": datasets.Dataset.from_list(TEST)}
    datasets.DatasetDict(splits).save_to_disk("saved")
    assert loaded("hf:saved").store.ids() == ["t0", "t1"]
    assert loaded("hf:saved/test").store.ids() == ["held"]


@pytest.mark.usefixtures("hub")
def test_a_dataset_is_downloaded_and_then_serves_offline(folder, monkeypatch, capsys):
    data = loaded("hf:team/logs")
    assert data.report.digest == loaded(folder / "data/a.jsonl").report.digest
    assert data.settings.hub_datasets == ["team/logs"]
    assert loaded(f"hf://datasets/team/logs@{COMMIT}:test").store.ids() == ["held"]
    with pytest.raises(InputError, match=r"data\.path: cannot load hf:team/other: .*doesn't exist"):
        loaded("hf:team/other")

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    assert loaded("hf:team/logs").report.digest == data.report.digest
    assert "as it was last fetched" in capsys.readouterr().out


@pytest.mark.usefixtures("folder")
def test_a_missing_split_or_package_is_named(monkeypatch):
    with pytest.raises(InputError, match="it has no split dev, only train, test"):
        loaded("hf:repository:dev")
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"pip install 'rwx-lightning\[datasets\]'"):
        loaded("hf:repository")
