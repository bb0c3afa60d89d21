"""Lightning still keeps a trainer's place in its epoch where the loader reads it, and restores it in time."""

import lightning
import torch

from rwx_lightning.workarounds.data_position import batches_begun_in_epoch
from tests.harness import quiet_trainer

BATCHES = 5


class Model(lightning.LightningModule):
    """Learns nothing of interest."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch):
        return self.weight * batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Loader:
    """Notes the epoch and the batch at which each pass over it begins."""

    def __init__(self, trainer):
        self.trainer = trainer
        self.starts = []

    def __len__(self):
        return BATCHES

    def __iter__(self):
        first = batches_begun_in_epoch(self.trainer)
        self.starts.append((self.trainer.current_epoch, first))
        yield from torch.ones(BATCHES - first)

    def state_dict(self):
        return {}

    def load_state_dict(self, state_dict):
        pass


def test_a_resumed_epoch_starts_after_the_checkpoint_and_the_next_at_zero(tmp_path):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer = quiet_trainer(max_epochs=2, enable_checkpointing=True, callbacks=[saving])
    loader = Loader(trainer)
    trainer.fit(Model(), loader)
    assert loader.starts == [(0, 0), (1, 0)]

    resumed = quiet_trainer(max_epochs=2)
    loader = Loader(resumed)
    resumed.fit(Model(), loader, ckpt_path=tmp_path / "step=2.ckpt")
    assert loader.starts == [(0, 2), (1, 0)]
    assert resumed.global_step == 2 * BATCHES
