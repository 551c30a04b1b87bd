"""Freezes those cases that have no chunk yet: `PYTHONPATH=tests python tests/frozen/make_chunks.py`.

It writes only the files of the installed release, and never changes a chunk that exists.
"""

import json

from frozen.chunk_files import expected_in, fingerprint, header_of
from frozen.promises import pinned
from frozen.release import FIRST, HERE, RELEASES, installed_release

import nextpix

LARGEST_SMALL = 2500  # samples; the reference decoder reads all the small chunks, and the modes


def write_new(path, content):
    with open(path, "xb") as file:
        file.write(content)


def save_expected(folder):
    (folder / "expected.json").write_text(json.dumps(expected_in(folder), indent=1) + "\n", encoding="utf-8")


def freeze(folder, name, array, settings, blob):
    expected, model = expected_in(folder), settings.get("model")
    expected["chunks"][name] = fingerprint(pinned(array, settings, lambda: nextpix.decode(blob, model=model)))
    expected["headers"][name] = header_of(blob)
    write_new(folder / f"{name}.bin", blob)
    if model and not isinstance(model, str):
        write_new(folder / f"{name}.onnx", nextpix.models.to_onnx(model))
    save_expected(folder)
    print(folder.name, name, len(blob), header_of(blob), flush=True)


def freeze_models(release):
    """Those that no earlier release had."""
    index = json.loads((HERE.parents[1] / "exported_models/index.json").read_bytes())
    earlier = {
        name for one in RELEASES[: RELEASES.index(release)] for name in expected_in(one.small)["models"]
    }
    expected_in(release.small)["models"] = {name: index[name] for name in index if name not in earlier}
    save_expected(release.small)


def main():
    release = installed_release()
    # These use the release's own modules.
    if release is FIRST:
        from frozen import corners, odd_models, real_sizes

        modes, cases = {}, [*real_sizes.cases(), *corners.cases(), *odd_models.cases()]
    else:
        from frozen import format_2

        modes, cases = format_2.modes(), format_2.cases()

    def is_new(name):
        return not any((folder / f"{name}.bin").exists() for folder in (release.small, release.large))

    for name, (array, blob) in modes.items():
        if is_new(name):
            freeze(release.small, name, array, nextpix.info(blob)["settings"], blob)
    for name, array, settings in cases:
        if is_new(name):
            folder = release.small if array.size <= LARGEST_SMALL else release.large
            freeze(folder, name, array, settings, nextpix.encode(array, **settings))
    if not release.sources:
        freeze_models(release)


if __name__ == "__main__":
    main()
