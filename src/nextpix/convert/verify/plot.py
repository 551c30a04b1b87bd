"""The picture of `verify --plot`: for each image its middle plane, the result and the difference."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nextpix.convert import lossy
from nextpix.convert.content.nodes import Array
from nextpix.convert.reports import ArrayCheck
from nextpix.errors import NextpixError, SettingsError
from nextpix.stores.chunk_shape import image_axes

try:
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
except ImportError as error:
    raise NextpixError("--plot needs matplotlib: pip install 'nextpix[plot]'") from error

_MOST_ROWS = 6
_LONGEST_SIDE = 2048


@dataclass
class _Row:
    rank: tuple[bool, int]  # arrays that changed come first, and large ones before small
    title: str
    original: np.ndarray
    result: np.ndarray


def check_plot_name(path: Path) -> None:
    if path.suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes().keys() - {"tif", "tiff"}:
        raise SettingsError(f"the plot's name must end in .png, .pdf or .svg, not {path}")


class Sheet:
    def __init__(self, path: Path) -> None:
        check_plot_name(path)
        self._path = path
        self._rows: list[_Row] = []

    def offer(self, array: Array, other: Array, check: ArrayCheck, scale: float) -> None:
        rank = bool(check.max_error), array.nbytes
        is_full = len(self._rows) == _MOST_ROWS and rank <= self._rows[-1].rank
        if array.numeric and len(array.shape) >= 2 and array.nbytes and not is_full:
            quality = f", {check.psnr:.1f} dB" if check.psnr else ""
            title = f"{ascii(check.path)[1:-1] if not check.path.isprintable() else check.path}{quality}"
            planes = (_middle_plane(one, lossy.no_data(array)) * scale for one in (array, other))
            self._rows = sorted(
                [*self._rows, _Row(rank, title, *planes)], key=lambda row: row.rank, reverse=True
            )
            del self._rows[_MOST_ROWS:]

    def save(self) -> None:
        rows = [row for row in self._rows if row.rank[0]] or self._rows
        if not rows:
            return
        figure = Figure(figsize=(13, 4 * len(rows)), layout="constrained")
        for row, axes in zip(rows, figure.subplots(len(rows), 3, squeeze=False), strict=True):
            difference = row.result - row.original
            low, high = _limits(row.original)
            reach = max(map(abs, _limits(difference))) or 1
            for panel, plane, title in (
                (axes[0], row.original, "original"),
                (axes[1], row.result, row.title),
            ):
                colours = (
                    np.nan_to_num((plane[..., :3] - low) / (high - low or 1)).clip(0, 1)
                    if plane.ndim == 3
                    else None
                )
                panel.imshow(plane if colours is None else colours, cmap="gray", vmin=low, vmax=high)
                panel.set_title(title, parse_math=False)
            if difference.ndim == 3:
                worst = np.abs(np.nan_to_num(difference)).argmax(-1, keepdims=True)
                difference = np.take_along_axis(difference, worst, -1)[..., 0]
            figure.colorbar(axes[2].imshow(difference, cmap="RdBu_r", vmin=-reach, vmax=reach), ax=axes[2])
            axes[2].set_title("difference")
        figure.savefig(self._path, dpi=110)


def _middle_plane(array: Array, no_data: list[float]) -> np.ndarray:
    """(rows, columns), or (rows, columns, colours), with NaN for what is not a measurement."""
    image = image_axes(array.shape)
    keeps_colours = image.stop < len(array.shape) and array.shape[-1] >= 3
    sides = [
        min(n, _LONGEST_SIDE) if axis in image or (keeps_colours and axis >= image.stop) else 1
        for axis, n in enumerate(array.shape)
    ]
    values = array.read(
        tuple(slice((n - side) // 2, (n + side) // 2) for n, side in zip(array.shape, sides, strict=True))
    )
    values = values.reshape(sides[image.start : image.stop + keeps_colours])
    plane = (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)
    with np.errstate(over="ignore"):
        marks = np.array(no_data, values.dtype if values.dtype.kind == "f" else np.float64)
    return np.where(np.isin(values, marks) | ~np.isfinite(plane), np.nan, plane)


def _limits(plane: np.ndarray) -> tuple[float, float]:
    finite = plane[np.isfinite(plane)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
