"""What bfloat16 loses of a merged update, and whether a base model learns to end its turns.

python -m benchmarks.exports.fidelity rounding --work FOLDER
python -m benchmarks.exports.fidelity stopping --work FOLDER

Both are scored on the assistant's tokens in held-out sessions.
"""

import argparse
import json
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from peft import PeftModel
from torch import Tensor

from benchmarks.exports.stages import RESULTS, split_fixtures, train_briefly, write_sessions
from rwx_lightning import SessionDataModule
from rwx_lightning.models import loading, token_rows
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running.exporting.checking import divergence, share_of_update_lost
from rwx_lightning.running.exporting.restoring import Trained, merged
from rwx_lightning.running.exporting.writing import export
from rwx_lightning.tokenizing.paths import Span, turns_in

BASE = "HuggingFaceTB/SmolLM2-135M"
INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
RATES = {"imitation's default rate": 6e-4, "DPO's default rate": 1e-5}


def turns_by_session(model: str, sessions: Path, with_corrected: bool) -> list[list[Span]]:
    """The packaged template never rewrites history, so a session's last path holds all of its turns."""
    _, tokenizer = loading.load_config_and_tokenizer(model)
    data = SessionDataModule(sessions, tokenizer)
    data.setup()
    turns = [turns_in(data.store.segments(row)) for row in range(len(data.store))]
    return [[turn.student for turn in session if with_corrected or not turn.teacher] for session in turns]


@torch.no_grad()
def logits_of(model: Any, sessions: list[list[Span]], only_stops: bool = False) -> Tensor:
    """For every target, or for each turn's last: [targets, vocabulary]."""
    rows = []
    for spans in sessions:
        tokens = torch.tensor(spans[-1].path[: spans[-1].stop], dtype=torch.long)
        targets = [target for span in spans for target in range(span.start, span.stop)]
        if only_stops:
            targets = [span.stop - 1 for span in spans]
        rows.append(model.eval()(tokens[None], logits_to_keep=torch.tensor(targets) - 1).logits[0].float())
    return torch.cat(rows)


def restored(run_dir: Path) -> PeftModel:
    return Trained(RunFolder(run_dir).checkpoints()[-1]).adapter_on_base()


def rounding(run_dir: Path, sessions: list[list[Span]]) -> dict[str, float]:
    """Only the weights are rounded. Arithmetic in bfloat16 adds the same noise to an adapter as to a merged model."""
    model = restored(run_dir)
    trained = logits_of(model, sessions)
    with model.disable_adapter():
        base = logits_of(model, sessions)

    def lost_by_rounding(model: Any) -> float:
        for weight in model.parameters():
            weight.data = weight.data.bfloat16().float()
        return share_of_update_lost(logits_of(model, sessions), trained, base)

    serving = export(RunFolder(run_dir).checkpoints()[-1], [], run_dir / "merged", merge=True)
    assert serving.lost_in_bfloat16 is not None
    return {
        "update_in_nats_a_token": divergence(trained, base),
        "lost_by_an_adapter": lost_by_rounding(model),
        "lost_by_a_merged_model": lost_by_rounding(merged(restored(run_dir))),
        "as_export_estimates_it": serving.lost_in_bfloat16,
    }


def chance_of_stopping(run_dir: Path, sessions: list[list[Span]]) -> float:
    """The mean over the turns' ends."""
    stops = torch.tensor([int(span.path[span.stop - 1]) for spans in sessions for span in spans])
    chances = logits_of(restored(run_dir), sessions, only_stops=True).softmax(-1)
    return float(chances.gather(1, stops[:, None]).mean())


def measure_rounding(work: Path, training: Path, scored: Path, steps: int) -> dict[str, Any]:
    sessions = turns_by_session(INSTRUCT, scored, with_corrected=True)
    by_rate = {}
    for name, rate in RATES.items():
        run_dir = work / f"rate_{rate}"
        train_briefly(INSTRUCT, training, run_dir, steps, f"optim.lr={rate}")
        by_rate[name] = {"lr": rate} | rounding(run_dir, sessions)
    return {"held_out_turns": sum(map(len, sessions)), "rounding": by_rate}


def measure_stopping(work: Path, training: Path, scored: Path, steps: int) -> dict[str, Any]:
    sessions = turns_by_session(BASE, scored, with_corrected=False)  # A correction may end before its turn does.
    train_briefly(BASE, training, work / "with_rows", steps)
    with mock.patch.object(token_rows, "untrained", return_value=[]):
        train_briefly(BASE, training, work / "without_rows", steps)
    chances = {name: chance_of_stopping(work / name, sessions) for name in ("without_rows", "with_rows")}
    return {"held_out_turns": sum(map(len, sessions)), "chance_of_stopping": chances}


def main() -> None:
    measures = {"rounding": measure_rounding, "stopping": measure_stopping}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--work", type=Path, required=True, help="a folder for about 2 GB")
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()
    work = options.work.resolve()
    training, held_out = split_fixtures(work)
    successes = [session for session in held_out if session["outcome"] == "success"]
    scored = write_sessions(work / "held_out.jsonl", successes[::3])

    results = {"steps": options.steps} | measures[options.measure](work, training, scored, options.steps)
    (RESULTS / f"export_{options.measure}.json").write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
