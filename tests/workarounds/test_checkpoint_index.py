import pickle

import pytest
import torch
from torch.distributed import checkpoint as dcp

from rwx_lightning.workarounds.checkpoint_index import check_index

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pytorchs_own_index_passes(tmp_path):
    dcp.save({"weight": torch.ones(2, dtype=torch.bfloat16)}, checkpoint_id=tmp_path, no_dist=True)
    check_index(tmp_path)


def test_an_index_that_pytorch_would_run_is_refused(tmp_path):
    (tmp_path / ".metadata").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(pickle.UnpicklingError, match="open"):
        check_index(tmp_path)
    assert not (tmp_path / "ran").exists()

    dcp.FileSystemReader(tmp_path).read_metadata().close()
    assert (tmp_path / "ran").exists()  # When this fails, the workaround can go.
