"""Decide whether a run resumes the one in its folder. Nothing there is replaced until the two prove to be the same."""

import re
import zipfile
from pathlib import Path
from typing import Any

from rwx_lightning.command_line import key_of
from rwx_lightning.errors import InputError
from rwx_lightning.run_folder import RunFolder, flatten

# Where today's defaults depart from those of format 1, and the keys that it lacked, with what its runs did.
_CHANGED_DEFAULTS = (
    "teacher.weights",
    "teacher.earlier_hints",
    "trainer.max_epochs",
    "optim.lr",
    "peft.default_lr",
    "data.max_length",
)
_ADDED_KEYS = {
    "loss.focus": "turn",
    "loss.divergence": "forward",
    "loss.gate": False,
    "optim.limit_steps": False,
    "privacy": "none",
}

# These change where, how fast or for how long a run trains, not what a step learns. The data is compared by its tokens.
_FREE_ON_RESUME = re.compile(
    r"""
    run_dir | error_pattern.* | opt_out_list | not_personal | logger\..* | checkpoint\..*
    | model\.(activation_checkpointing|chat_template)
    | data\.(path|val_path|format.*|tools|bad_records|max_tokens|cache_dir)
    | trainer\.(?!accumulate_grad_batches|gradient_clip|limit_train_batches).*
    """,
    re.VERBOSE,
)


def _holds_a_run(folder: RunFolder) -> bool:
    return folder.is_ours() and bool(folder.checkpoints())


def _saved_settings(folder: RunFolder) -> dict[str, Any]:
    saved = flatten(folder.read_config())
    return _ADDED_KEYS | saved if folder.format() == 1 else saved


def keep_earlier_defaults(folder: RunFolder, config: dict[str, Any], overrides: list[str]) -> None:
    """A run begun in format 1 goes on with its own settings, wherever the command line leaves one to a default."""
    if folder.format() > 1 or not _holds_a_run(folder):
        return
    saved = _saved_settings(folder)
    named = set(map(key_of, overrides))
    if "peft.default_lr" in named:
        named.add("optim.lr")
    for key in {*_CHANGED_DEFAULTS, *_ADDED_KEYS} - named:
        *groups, name = key.split(".")
        section = config
        for group in groups:
            section = section[group]
        section[name] = saved[key]


def resume_point(folder: RunFolder, config: dict[str, Any]) -> Path | None:
    """The checkpoint to continue from, or None for a new run. Refuses a folder that either would damage."""
    if not _holds_a_run(folder):
        _require_nothing_to_lose(folder)
        return None
    current = flatten(config)
    for key, saved in _saved_settings(folder).items():
        if saved != current.get(key) and not _FREE_ON_RESUME.fullmatch(key):
            raise InputError(
                f"{key}: the run in {folder.path} has {saved!r}, not {current.get(key)!r}; "
                "restore it to resume, or name a new run_dir."
            )
    latest = folder.checkpoints()[-1]
    if latest.is_file() and not zipfile.is_zipfile(latest):
        raise InputError(f"run_dir: {latest} is damaged; remove it to resume from the one before.")
    return latest


def _require_nothing_to_lose(folder: RunFolder) -> None:
    """A run of ours that stopped before its first checkpoint may be started again."""
    precious = [folder.config, folder.metrics, folder.summary, folder.model, folder.checkpoint_folder]
    if folder.is_ours():
        precious = [folder.model]
    for path in precious:
        if path.exists():
            raise InputError(f"run_dir: {path} exists, and there is no run to resume; name a new run_dir.")
