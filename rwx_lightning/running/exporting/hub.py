"""Push an export to the Hugging Face Hub, or to the server that `HF_ENDPOINT` names."""

from pathlib import Path

from huggingface_hub import HfApi

from rwx_lightning.errors import InputError, blaming

# An earlier export's weights, which a loader might prefer to the new ones.
_REPLACED = ["*.safetensors", "*.safetensors.index.json", "config.json", "adapter_config.json"]


class Repository:
    """A model's repository, which need not exist yet. It is checked at once, since an export can take long."""

    def __init__(self, name: str, private: bool) -> None:
        self._api = HfApi()
        self._name = name
        self._private = private
        with blaming("push_to: cannot sign in to the Hub", "run `hf auth login`, or set HF_TOKEN"):
            self._api.whoami()
        self._require_privacy()

    def push(self, folder: Path) -> str:
        """Returns the repository's address."""
        with blaming(f"push_to: cannot push to {self._name}", f"the export is whole in {folder}, for `hf upload`"):
            address = self._api.create_repo(self._name, private=self._private, exist_ok=True)
            self._require_privacy()  # Someone may have made it since.
            self._api.upload_folder(
                repo_id=self._name,
                folder_path=folder,
                delete_patterns=_REPLACED,
                commit_message="Export from rwx_lightning",
            )
        return str(address)

    def _require_privacy(self) -> None:
        """The Hub ignores `private` for a repository that exists."""
        with blaming(f"push_to: cannot look up {self._name}", "name a repository that you may write to"):
            is_public = self._api.repo_exists(self._name) and not self._api.model_info(self._name).private
        if is_public and self._private:
            raise InputError(f"push_to: {self._name} is public; name another repository, or set private=false.")
