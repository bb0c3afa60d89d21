"""Every listed objective trains by the command, and logs what it declares."""

import pytest

from rwx_lightning.objectives import OBJECTIVES
from tests.commands import rows
from tests.pairs import random_pairs
from tests.samples import FIXTURES, write


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_declared_figures_are_logged_and_shown(train, tmp_path, name):
    objective = OBJECTIVES[name]
    figures = objective.figures
    path = write(tmp_path, random_pairs(10)) if objective.reads_pairs else FIXTURES
    run = train(f"loss.objective={name}", f"data.path={path}", "data.val_fraction=0.2", "trainer.max_steps=2")

    logged = {metric for row in rows(run) for metric in row}
    assert {f"val/{metric}" for metric in ["loss", figures.counted, *figures.summary, *figures.compared]} <= logged
    page = (run / "curves.html").read_text()
    assert all(heading in page for heading in figures.sections)
    card = (run / "model/README.md").read_text()
    assert all(label in card for label in figures.summary.values())
