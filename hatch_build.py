"""Compiles the virtual card, the file guard and the allocators' replay into the wheel."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Each is built from the folder `c` beside it, with these options for the linker.
LIBRARIES = {
    "src/willfit/virtual/libwillfit.so": ["-Wl,-soname,libcuda.so.1,--version-script=versions.map"],
    "src/willfit/sandbox/libguard.so": [],
    "src/willfit/analysis/allocators/libreplay.so": [],
}
OPTIONS = [
    *["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Wno-unused-parameter"],
    "-fexceptions",  # PyTorch's out-of-memory error unwinds through us
    # Programs do pass NULL where the C library's headers say that they cannot.
    *["-fno-delete-null-pointer-checks", "-Wno-nonnull-compare"],
    *["-shared", "-fPIC", "-Wl,-Bsymbolic-functions", "-pthread"],
]


class CompileLibraries(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux" or platform.machine() != "x86_64":
            return  # `report` and `gpus` work without them
        compiler = [*shlex.split(os.environ.get("CC", "cc")), *OPTIONS]
        compiler += shlex.split(os.environ.get("CFLAGS", ""))
        for name, linking in LIBRARIES.items():
            library = Path(self.root, name)
            folder = library.with_name("c")
            sources = sorted(path.relative_to(folder) for path in folder.rglob("*.c"))
            try:
                command = [*compiler, "-I.", *linking, *sources, "-ldl", "-o", library]
                subprocess.run(command, cwd=folder, check=True)
            except FileNotFoundError:
                sys.exit("willfit needs a C compiler to install: `apt install gcc`, or set CC.")
            build_data["artifacts"].append(name)
        build_data.update(pure_python=False, tag="py3-none-linux_x86_64")
