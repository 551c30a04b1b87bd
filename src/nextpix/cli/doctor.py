"""`nextpix doctor` and `nextpix plugin-path`."""

import typer

from nextpix.cli import arguments, terminal


def doctor(json: arguments.Json = False) -> None:
    """Check the installation. The exit status is 1 if something that nextpix needs is broken."""
    from nextpix import convert as converter

    findings = converter.doctor()
    ok = not any(finding.status == "broken" for finding in findings)
    if json:
        terminal.print_json({"ok": ok, "checks": findings})
    else:
        terminal.table(("check", "result", ""), ((one.name, one.status, one.detail) for one in findings))
    if not ok:
        raise typer.Exit(1)


def plugin_path() -> None:
    """Print the folder of the native HDF5 plugin, for HDF5_PLUGIN_PATH."""
    from nextpix.hdf5 import plugin

    print(plugin.path())
