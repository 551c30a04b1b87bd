"""Compiles the native HDF5 plugin into the wheel, editable ones too. Without a compiler it is left out."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "libh5nextpix.so"
FLAGS = ["-std=c11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]


class PluginHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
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
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
