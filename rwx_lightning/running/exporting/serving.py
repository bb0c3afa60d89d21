"""The vLLM command that serves an export as it was trained, and what a user must know beside it."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from rwx_lightning.running.example_turns import ExampleTurns
from rwx_lightning.running.exporting import vllm_parsers
from rwx_lightning.running.exporting.restoring import Trained

# Bfloat16 serves a merged model if it loses no more than this share of the update. See docs/export.md.
_BEARABLE_LOSS = 0.1

_VLLM_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # It takes no other `--max-lora-rank`.
_OWN_FOLDER = "THIS_FOLDER"


@dataclass(frozen=True)
class Serving:
    """How to serve one export."""

    trained: Trained
    turns: ExampleTurns
    is_adapter: bool
    stored_dtype: str
    lost_in_bfloat16: float | None  # The share of the update. Only a merge measures it.

    def command(self, folder: str = _OWN_FOLDER) -> str:
        lines = [self._model_arguments(folder), self._parser_arguments()]
        if variables := self.trained.run["config"]["model"]["template_kwargs"]:
            lines.append(["--default-chat-template-kwargs", json.dumps(variables)])
        return " \\\n  ".join(shlex.join(line) for line in lines if line)

    def notes(self) -> list[str]:
        notes = []
        if self.lost_in_bfloat16 is not None:
            notes.append(self._about_rounding(self.lost_in_bfloat16))
        if self.is_adapter and self.trained.peft.name == "qlora":
            notes.append("From version 0.28, vLLM needs `vllm-bnb-plugin` to load the base in 4 bits.")
        if self.is_adapter and self.trained.trained_rows:
            notes.append(
                "This adapter changes the embedding and the head, which vLLM supports only for some models. "
                "Export with `format=merged` for the others."
            )
        if self._needs_unknown_parser():
            notes.append("No parser of vLLM's is known to read this template's calls. Put one in place of PARSER.")
        if stops := self.turns.stop_texts:
            notes.append(f'Turns end in text that is no token, so send `"stop": {json.dumps(stops)}` in each request.')
        return notes

    def _model_arguments(self, folder: str) -> list[str]:
        if not self.is_adapter:
            return ["vllm", "serve", folder, "--dtype", self._dtype()]
        base = self.trained.base
        if Path(base).is_absolute() and folder == _OWN_FOLDER:
            base = "BASE_FOLDER"  # A card is published, and should not show the user's folders.
        rank = max(self.trained.peft.r, len(self.trained.trained_rows))
        max_rank = min((allowed for allowed in _VLLM_LORA_RANKS if allowed >= rank), default=rank)
        arguments = ["vllm", "serve", base, "--enable-lora", "--lora-modules", f"trained={folder}"]
        arguments += ["--max-lora-rank", str(max_rank), "--tokenizer", folder, "--generation-config", folder]
        if self.trained.peft.name == "qlora":  # It rounds as training did: to NF4, with double quantisation.
            arguments += ["--quantization", "bitsandbytes"]
        return arguments

    def _dtype(self) -> str:
        """Left to itself, vLLM would load float32 weights in bfloat16."""
        if self.stored_dtype == "bfloat16":
            return "bfloat16"
        if self.lost_in_bfloat16 is None:  # A run in mixed precision rounded its weights too, in every forward.
            is_harmless = self.trained.run.get("precision") == "bf16-mixed"
        else:
            is_harmless = self.lost_in_bfloat16 <= _BEARABLE_LOSS
        return "bfloat16" if is_harmless else "float32"

    def _about_rounding(self, lost: float) -> str:
        fact = f"Rounding the merged weights to bfloat16 changes this model's update by {lost:.0%}."
        if lost <= _BEARABLE_LOSS:
            return fact
        return f"{fact} Serve a float32 export in float32, or export with `format=adapter` to serve in bfloat16."

    def _parser_arguments(self) -> list[str]:
        arguments = []
        if "Zname" in self.turns.call:
            parser = vllm_parsers.tool_parser(self.turns) or "PARSER"
            arguments += ["--enable-auto-tool-choice", "--tool-call-parser", parser]
        if reasoning_parser := vllm_parsers.reasoning_parser(self.turns):
            arguments += ["--reasoning-parser", reasoning_parser]
        return arguments

    def _needs_unknown_parser(self) -> bool:
        return "PARSER" in self._parser_arguments()
