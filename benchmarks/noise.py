"""`noise_error=0.5`: its size and speed on real microscopy, and what it does to measurements.

    python benchmarks/noise.py CORPUS [--split eval] [--sections sizes measurements] [--plot FILE.png]

CORPUS is laid out as for corpus.py. Its arrays are no repeated exposures, so their noise is fitted to each
by itself, in two ways. The measurements need two exposures of one scene, and use a simulated camera.
"""

import argparse
import contextlib
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from scipy import ndimage, optimize
from skimage import filters
from tables import print_table
from timing import best_seconds

import nextpix
from nextpix import Noise
from nextpix.runtime.threads import limit_threads

K, CAMERA = 0.5, Noise(gain=2.2, offset=100, read=3.5)
SPOT_SIGMA, SPOT_REACH, SPOT_PITCH, SIDE = 1.3, 4, 24, 480


def plain_fit(array: np.ndarray) -> Noise:
    """A line through the variance of second differences against the local mean. Fine texture inflates it."""
    planes = array.reshape(-1, *array.shape[-2:]).astype(float)
    residuals = np.abs(np.diff(np.diff(planes, 2, axis=1), 2, axis=2)).ravel() / 6
    means = ndimage.uniform_filter(planes, (1, 3, 3))[:, 1:-1, 1:-1].ravel()
    bins = np.array_split(means.argsort(), 40)[1:-1]
    levels = np.array([means[each].mean() for each in bins])
    variances = np.array([max(np.pi / 2 * residuals[each].mean() ** 2, 1 / 12) for each in bins])
    gain, dark = np.polyfit(levels - levels[0], variances, 1, w=1 / variances)
    return Noise(max(gain, 0), levels[0], max(dark, 0) ** 0.5)


def compare(array: np.ndarray, noise: Noise, level: str) -> tuple[float, ...]:
    """Bytes of the three settings, and the seconds to encode and to decode with and without loss."""
    alike = K * noise.sigma(array.min())  # the largest abs_error with the same guarantee
    settings = [{"noise_error": K, "noise": noise}, {}, {"abs_error": alike}]
    blobs = [nextpix.encode(array, level=level, **each) for each in settings]
    if not (np.abs(nextpix.decode(blobs[0]).astype(float) - array) <= K * noise.sigma(array)).all():
        raise AssertionError("a value moved by more than its bound")
    jobs = [lambda each=each: nextpix.encode(array, level=level, **each) for each in settings[:2]]
    jobs += [lambda blob=blob: nextpix.decode(blob) for blob in blobs[:2]]
    return *map(len, blobs), *best_seconds(*jobs, rounds=5 if level == "fast" else 2)


def report_sizes(folder: Path, levels: list[str]) -> None:
    loaded = (np.load(path)["data"] for path in sorted(folder.glob("*.npz")))
    arrays = [np.ascontiguousarray(a) for a in loaded if a.itemsize == 2 and a.dtype.kind != "f"]
    rows = []
    for name, fit in {"plain fit": plain_fit, "`measure_noise`": lambda a: nextpix.measure_noise(a)}.items():
        fitted = []
        for array in arrays:
            with contextlib.suppress(nextpix.NextpixError):
                fitted.append((array, fit(array)))
        for level in levels if fitted else ():
            results = np.array([compare(array, noise, level) for array, noise in fitted])
            sizes = (geometric_mean(results[:, 0] / results[:, other]) for other in (1, 2))
            speeds = (results[:, own + 1].sum() / results[:, own].sum() for own in (3, 5))
            rows.append(
                [name, f"{len(fitted)} of {len(arrays)}", level, *(f"{x:.2f}" for x in (*sizes, *speeds))]
            )
    sizes = ["size against lossless", "against `abs_error`"]
    print_table(["noise from", "arrays", "level", *sizes, "encoding against lossless", "decoding"], rows)


def expose(photons: np.ndarray, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    counts = rng.normal(CAMERA.offset + CAMERA.gain * rng.poisson(photons), CAMERA.read)
    return counts.round().astype(np.uint16)


def spot(x: float, y: float, photons: float, background: float) -> np.ndarray:
    down, across = np.ogrid[-SPOT_REACH : SPOT_REACH + 1, -SPOT_REACH : SPOT_REACH + 1]
    shape = np.exp(-((across - x) ** 2 + (down - y) ** 2) / (2 * SPOT_SIGMA**2))
    return background + photons * shape / (2 * np.pi * SPOT_SIGMA**2)


def patches(image: np.ndarray, reach: int = SPOT_REACH) -> list[np.ndarray]:
    places = range(SPOT_PITCH // 2, SIDE, SPOT_PITCH)
    return [image[y - reach : y + reach + 1, x - reach : x + reach + 1] for y in places for x in places]


def spots_scene(photons: float) -> np.ndarray:
    scene, rng = np.full((SIDE, SIDE), 10.0), np.random.default_rng(0)
    for patch in patches(scene):
        patch += spot(*rng.uniform(-0.5, 0.5, 2), photons, 0)
    return scene


def nuclei_scene(photons: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    blobs, texture = (ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), width) for width in (12, 2))
    inside = ndimage.gaussian_filter((blobs > 0.7 * blobs.std()).astype(float), 2)
    return 5 + photons * inside * np.exp(0.2 * texture / texture.std())


def positions(image: np.ndarray) -> np.ndarray:
    def fit(patch: np.ndarray) -> np.ndarray:
        start = [0, 0, patch.sum() - patch.size * patch.min(), patch.min()]
        return optimize.leastsq(lambda numbers: (spot(*numbers) - patch).ravel(), start)[0][:2]

    return np.array([fit(patch) for patch in patches(image.astype(float))])


def intensities(image: np.ndarray) -> np.ndarray:
    """In a square around each spot, less the mean of the frame around that, in photons."""
    inner, outer = (np.array(patches(image.astype(float), reach)) for reach in (SPOT_REACH, 10))
    background = (outer.sum((1, 2)) - inner.sum((1, 2))) / (outer[0].size - inner[0].size)
    return (inner.sum((1, 2)) - background * inner[0].size) / CAMERA.gain


def segmentation(image: np.ndarray) -> np.ndarray:
    smooth = ndimage.gaussian_filter(image.astype(float), 1)
    return smooth > filters.threshold_otsu(smooth)


def rounded(image: np.ndarray, **settings: object) -> np.ndarray:
    return nextpix.decode(nextpix.encode(image, level="fast", **settings))


def distance(first: np.ndarray, second: np.ndarray) -> float:
    return 100 * np.mean(first != second) if first.dtype == bool else np.sqrt(np.mean((first - second) ** 2))


def report_measurements() -> None:
    rows = []
    for title, measure, scene_of, strengths in [
        ("spot position by a Gaussian fit, RMS pixels", positions, spots_scene, (300, 5000)),
        ("integrated intensity, RMS photons", intensities, spots_scene, (300, 5000)),
        ("Otsu's threshold, % of pixels", segmentation, nuclei_scene, (10, 200)),
    ]:
        for photons in strengths:
            exposures = [expose(scene_of(photons), seed) for seed in (1, 2)]
            exact = [measure(each) for each in exposures]
            lossy = [measure(rounded(each, noise_error=K, noise=CAMERA)) for each in exposures]
            figures = distance(lossy[0], exact[0]), distance(*exact), distance(*lossy)
            rows.append([title, str(photons), *(f"{figure:.3g}" for figure in figures)])
    header = ["moved by the loss", "between two exposures", "between the two, both lossy"]
    print_table(["measurement", "photons in a spot, or a pixel", *header], rows)


def plot(path: Path) -> None:
    """Each bound is the smallest that makes the image as small as `noise_error` does."""
    from matplotlib.figure import Figure

    scene = nuclei_scene(np.geomspace(10, 4000, SIDE))[:300]
    image = expose(scene, 1)
    size = len(nextpix.encode(image, level="fast", noise_error=K, noise=CAMERA))
    chosen = {f"noise_error={K}": {"noise_error": K, "noise": CAMERA}}
    for name, bounds in {"abs_error": range(1, 99), "rel_error": np.arange(1, 99) / 500}.items():
        fits = (b for b in bounds if len(nextpix.encode(image, level="fast", **{name: b})) <= size)
        bound = next(fits)
        chosen[f"{name}={bound:g}"] = {name: bound}
    figure = Figure((10, 1.7), layout="constrained")
    first, *others = figure.subplots(1, 4)
    first.imshow(np.log(image), cmap="gray")
    first.set_title("a simulated exposure, log scale", fontsize=9)
    for axes, (title, settings) in zip(others, chosen.items(), strict=True):
        errors = np.abs(rounded(image, **settings).astype(float) - image) / CAMERA.sigma(image)
        shown = axes.imshow(ndimage.maximum_filter(errors, 5), cmap="inferno", vmin=0, vmax=2)
        axes.set_title(f"{title}: up to {errors.max():.1f} sigma", fontsize=9)
    for axes in (first, *others):
        axes.set_axis_off()
    figure.colorbar(shown, ax=others, label="error / noise", shrink=0.7)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", default="eval")
    parser.add_argument("--levels", nargs="+", default=["fast", "default"])
    parser.add_argument("--sections", nargs="*", default=["sizes", "measurements"])
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if "sizes" in options.sections:
        report_sizes(options.corpus / options.split / "microscopy", options.levels)
    if "measurements" in options.sections:
        report_measurements()
    if options.plot:
        plot(options.plot)


if __name__ == "__main__":
    with limit_threads(1):
        main()
