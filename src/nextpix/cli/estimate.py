"""`nextpix estimate`."""

from nextpix.cli import arguments, terminal
from nextpix.cli.convert import Sources
from nextpix.cli.terminal import say, size

_MOST_ROWS = 20


def estimate(
    sources: Sources,
    model: arguments.Model = None,
    abs_error: arguments.AbsError = None,
    rel_error: arguments.RelError = None,
    noise_error: arguments.NoiseError = None,
    noise: arguments.Noise = None,
    bounds: arguments.Bounds = None,
    rms_error: arguments.RmsError = None,
    psnr: arguments.Psnr = None,
    bottleneck: arguments.Bottleneck = None,
    keep: arguments.Keep = None,
    access: arguments.Access = None,
    chunks: arguments.Chunks = None,
    raw: arguments.Raw = None,
    jobs: arguments.Jobs = None,
    json: arguments.Json = False,
) -> None:
    """Predict the size, the time and the cost of one read at each level."""
    from nextpix import convert as converter

    lossy = arguments.lossy_settings(
        keep,
        abs_error=abs_error,
        rel_error=rel_error,
        noise_error=noise_error,
        noise=noise,
        rms_error=rms_error,
        psnr=psnr,
        bottleneck=bottleneck,
    )
    chunk_shape = arguments.chunks(chunks)
    result = converter.estimate(
        sources,
        model=model,
        access=access,
        chunks=chunk_shape,
        raw=raw,
        jobs=jobs,
        allow_more_loss=True,
        bounds=bounds,
        **lossy,
    )
    if json:
        terminal.print_json(result)
        return
    largest = sorted(result.arrays, key=lambda array: -array.bytes_now)[:_MOST_ROWS]
    terminal.table(
        ("file", "array", "shape", "dtype", "chunks", "now", *result.levels),
        (
            (
                array.source if result.files > 1 else "",
                array.path,
                terminal.lengths(array.shape),
                array.dtype,
                terminal.lengths(array.chunks),
                size(array.bytes_now),
                *(size(level.bytes) for level in array.levels.values()),
            )
            for array in largest
        ),
        right=(5, 6, 7, 8),
    )
    terminal.notes("left out", result.notes)
    sampled = f", from a sample of {result.files_sampled}" if result.files_sampled < result.files else ""
    say(f"In all ({result.files} files{sampled}):" if result.files > 1 else "In all:")
    rows = [
        (
            name,
            size(level.bytes),
            f"{1 - level.bytes / max(result.bytes_now, 1):.0%}",
            terminal.duration(level.seconds),
            terminal.duration(level.read_seconds),
        )
        for name, level in result.levels.items()
    ]
    heading = ("level", "size", "saved", f"time with -j {result.jobs}", "one read")
    terminal.table(heading, [("now", size(result.bytes_now), "", "", ""), *rows], right=(1, 2, 3, 4))
