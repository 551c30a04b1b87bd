"""Other libraries read a converted OME-Zarr pyramid, and know nothing of nextpix."""

import sys

import numpy as np
import pytest
import zarr
from stores.kit import picture, run, run_python

import nextpix.zarr.storage

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[2, 3])
def folder(request, tmp_path_factory):
    from ome_zarr.format import FormatV04, FormatV05
    from ome_zarr.writer import write_multiscale

    path = tmp_path_factory.mktemp("pyramid")
    image = picture((8, 64, 64))
    np.save(path / "image.npy", image)
    group = zarr.create_group(path / "source.ome.zarr", zarr_format=request.param)
    version = FormatV04() if request.param == 2 else FormatV05()
    write_multiscale([image, image[:, ::2, ::2]], group, fmt=version, axes="zyx")
    command = "from nextpix.cli import main; main()"
    run(sys.executable, "-c", command, "convert", "source.ome.zarr", "ours.ome.zarr", cwd=path)
    levels = list(zarr.open_group(path / "ours.ome.zarr").array_values())
    assert len(levels) == 2 and all(map(nextpix.zarr.storage.settings_of, levels))
    return path


def test_ome_zarr_reads_and_dask_computes(folder):
    script = """
        import numpy
        from ome_zarr.io import parse_url
        from ome_zarr.reader import Reader
        image = numpy.load("image.npy")
        full, half = next(Reader(parse_url("ours.ome.zarr"))()).data
        assert (half.compute() == image[:, ::2, ::2]).all()
        assert (full.max(axis=0).compute() == image.max(axis=0)).all()
    """
    run_python(folder, script)


def test_a_torch_dataloader_with_workers_trains(folder):
    script = """
        import numpy, torch, zarr
        image = numpy.load("image.npy")
        full = max(zarr.open_group("ours.ome.zarr").array_values(), key=lambda array: array.size)
        assert (full[0] == image[0]).all()  # so that the workers inherit a session

        class Planes(torch.utils.data.Dataset):
            def __len__(self):
                return full.shape[0]

            def __getitem__(self, z):
                return full[z : z + 1].astype("f4")

        loader = torch.utils.data.DataLoader(Planes(), 4, num_workers=2, multiprocessing_context="fork")
        assert (torch.cat(list(loader))[:, 0].numpy() == image).all()
        torch.manual_seed(0)
        network = torch.nn.Conv2d(1, 1, 3, padding=1)
        optimiser, losses = torch.optim.SGD(network.parameters(), 0.1), []
        for planes in [*loader, *loader]:
            loss = (network(planes / 255) - planes / 255).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        assert losses[-1] < losses[0] / 2
    """
    run_python(folder, script)
