import h5py
import imageio.v3 as imageio
import numpy as np
import pytest
import zarr

from nextpix import SettingsError
from nextpix.train.data import hold_back, sample


def seeded(seed=0):
    return np.random.default_rng(seed)


def filled(value):
    return np.full((6, 8), value, np.uint8)


def test_a_folder_gives_the_images_of_every_format(tmp_path):
    (tmp_path / "día 2").mkdir()
    np.save(tmp_path / "a.npy", filled(1))
    np.savez(tmp_path / "b.npz", data=filled(2), labels=np.arange(6))
    imageio.imwrite(tmp_path / "día 2" / "c.PNG", filled(3), extension=".png")
    zarr.save_array(str(tmp_path / "día 2" / "d.zarr"), filled(4))
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file.update({"entry/frames": filled(5).astype(">u2"), "title": "text", "empty": np.zeros((0, 4))})
    (tmp_path / "notes.txt").write_text("not data")
    assert [array.mean() for array in sample(tmp_path, "*", 1 << 20, seeded())] == [1, 2, 3, 4, 5]
    for pattern in ("frames", "/entry/fr*"):
        assert [array.mean() for array in sample(tmp_path, pattern, 1 << 20, seeded())] == [5]
    with pytest.raises(SettingsError, match="no numeric array named 'frame'"):
        sample(tmp_path, "frame", 1 << 20, seeded())


def test_open_datasets_are_taken_too(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = [filled(1), file.create_dataset("a", data=filled(2)), zarr.array(filled(3))]
        assert [array.mean() for array in sample(data, "*", 1 << 20, seeded())] == [1, 2, 3]


class Terabytes:
    """Each frame holds its own number."""

    shape, dtype = (10**8, 64, 64), np.dtype("i4")

    def __getitem__(self, region):
        frames = np.arange(region[0].start, region[0].stop, dtype=self.dtype)
        return np.broadcast_to(frames[:, None, None], (len(frames), 64, 64))[:, region[1], region[2]]


def test_large_data_is_sampled_in_whole_frames_from_all_over():
    blocks = sample(Terabytes(), "*", 1 << 24, seeded())
    frames = np.concatenate([block[:, 0, 0] for block in blocks])
    assert 1 << 23 < sum(block.nbytes for block in blocks) <= 1 << 24
    assert {block.shape[1:] for block in blocks} == {(64, 64)}
    assert len(np.unique(frames)) == len(frames) and np.ptp(frames) > 10**8 / 2
    assert sample(Terabytes(), "*", 1 << 24, seeded())[0][0, 0, 0] == frames[0]
    assert sample(Terabytes(), "*", 1 << 24, seeded(1))[0][0, 0, 0] != frames[0]


@pytest.mark.parametrize("shape", [(1, 20, 3, 3), (20, 3, 3), (20, 9)])
def test_the_end_of_a_stack_is_held_back(shape):
    (training,), (unseen,) = hold_back([np.arange(180).reshape(shape)], 0.1, seeded())
    assert training.ravel().tolist() == list(range(162)) and unseen.ravel().tolist() == list(range(162, 180))


def test_whole_arrays_are_held_back_out_of_many():
    training, unseen = hold_back([filled(k) for k in range(30)], 0.1, seeded())
    assert len(unseen) == 3 and sorted(array.mean() for array in training + unseen) == list(range(30))
    assert hold_back(training, 0, seeded()) == (training, [])
