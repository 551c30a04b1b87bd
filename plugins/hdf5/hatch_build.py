"""Compiles the native HDF5 plugin into the wheel, editable ones too.

That takes Linux and a compiler. Otherwise the wheel is pure Python, and suits every system.
"""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "libh5nextpix.so"
FLAGS = ["-std=c11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]
OLDEST_GLIBC = 17  # of the manylinux tags that every processor has


def platform_tag(library):
    """It links to libc alone, so the newest version among its symbols says where it runs."""
    processor = sysconfig.get_platform().partition("-")[2]
    versions = [int(minor) for minor in re.findall(rb"GLIBC_2\.(\d+)", library.read_bytes())]
    return f"manylinux_2_{max(OLDEST_GLIBC, *versions)}_{processor}" if versions else f"linux_{processor}"


class PluginHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
        if sys.platform != "linux":
            return
        library = Path(self._scratch.name, LIBRARY)
        sources = sorted(Path(self.root, "plugins", "hdf5").glob("*.c"))
        compiler = shlex.split(os.environ.get("CC") or "cc")
        try:
            subprocess.run([*compiler, *FLAGS, *sources, "-o", library, "-ldl"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The native HDF5 plugin is left out: {error}")
            return
        # Beside the installation's `bin`, where the library looks for its worker.
        build_data["shared_data"][str(library)] = f"lib/nextpix/{LIBRARY}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(library)}"

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
