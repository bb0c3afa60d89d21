"""A blank checkpoint, once its holes are filled, is an ordinary one."""

import torch

from rwx_lightning.workarounds.blank_checkpoint import distinct_tensors, save_blank


def test_filling_the_holes_gives_the_checkpoint(tmp_path):
    tied = torch.randn(3, 5)
    checkpoint = {
        "state_dict": {"embedding": tied, "norm": torch.randn(7).bfloat16(), "head": tied},
        "optimizer_states": [{"state": {0: {"step": torch.tensor(2.0)}}}],
        "epoch": 4,
    }
    path = tmp_path / "blank.ckpt"
    offsets = save_blank(checkpoint, path)
    assert len(distinct_tensors(checkpoint)) == len(set(offsets.values())) == 3

    with path.open("r+b") as file:
        for tensor in distinct_tensors(checkpoint):
            file.seek(offsets[id(tensor)])
            file.write(tensor.flatten().view(torch.uint8).numpy().tobytes())
    loaded = torch.load(path, weights_only=True)
    torch.testing.assert_close(loaded, checkpoint, rtol=0, atol=0)
    assert loaded["state_dict"]["head"].data_ptr() == loaded["state_dict"]["embedding"].data_ptr()


def test_tensors_on_the_public_meta_device_still_get_no_holes(tmp_path):
    path = tmp_path / "meta.ckpt"
    weight = torch.empty(100_000, device="meta")
    with torch.serialization.skip_data(materialize_fake_tensors=True):
        torch.save({"weight": weight}, path)
    assert path.stat().st_size < weight.nbytes
