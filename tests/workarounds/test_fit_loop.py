"""If the first case fails, Lightning has fixed its count, and the workaround can go."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from rwx_lightning.workarounds.fit_loop import count_epoch_as_begun
from tests.harness import quiet_trainer


class Plain(lightning.LightningModule):
    def __init__(self, works_around):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.works_around = works_around
        self.epochs_begun = []

    def training_step(self, batch):
        if self.works_around:
            count_epoch_as_begun(self.trainer)
        self.epochs_begun.append(self.trainer.fit_loop.epoch_progress.current.started)
        return self.weight * batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize(("works_around", "epochs_begun"), [(False, 1), (True, 2)])
def test_the_epoch_after_a_resumed_one_is_counted_only_with_the_workaround(tmp_path, works_around, epochs_begun):
    batches = torch.utils.data.DataLoader([1.0, 2.0])
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2)
    quiet_trainer(callbacks=[saver], enable_checkpointing=True).fit(Plain(False), batches)

    resumed = Plain(works_around)
    quiet_trainer(max_epochs=2).fit(resumed, batches, ckpt_path=tmp_path / "step=2.ckpt")
    assert resumed.epochs_begun == [epochs_begun] * 2
