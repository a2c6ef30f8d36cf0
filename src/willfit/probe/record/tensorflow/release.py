"""Which TensorFlow this is, and whether it can use the virtual card."""

from __future__ import annotations

import ctypes
import glob
import importlib
import os
import re
from contextlib import suppress
from typing import Any

_OLDEST_SECOND = (2, 16)
_LAST_FIRST = (1, 15)
_HEADERS = ("third_party/gpus", "external/local_config_cuda/cuda")
# TensorFlow ignores the GPU if it cannot open any one of these.
_LIBRARIES = {
    "nvidia-cuda-runtime-cu12": "libcudart.so.12",
    "nvidia-cublas-cu12": "libcublas.so.12",
    "nvidia-cufft-cu12": "libcufft.so.11",
    "nvidia-cusolver-cu12": "libcusolver.so.11",
    "nvidia-cusparse-cu12": "libcusparse.so.12",
    "nvidia-cudnn-cu12": "libcudnn.so.[89]",
}


class Release:
    def __init__(self, tensorflow: Any) -> None:
        self.version = str(tensorflow.__version__)
        self.numbers = tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])
        self.is_old = self.numbers < (2, 0)
        self._has_cuda = bool(tensorflow.test.is_built_with_cuda())
        self.described = (
            "tensorflow",
            self.version,
            ("10" if self.is_old else "12") * self._has_cuda,
        )
        python = os.path.dirname(self.module("pywrap_tensorflow").__file__)
        self._folder = os.path.dirname(python)
        # In TensorFlow 1 only the extension has the C API, and it leads to the rest.
        self.library = os.path.join(self._folder, "libtensorflow_framework.so.2")
        if self.is_old:
            self.library = os.path.join(python, "_pywrap_tensorflow_internal.so")

    def module(self, name: str) -> Any:
        return importlib.import_module("tensorflow.python." + name)

    def architectures(self) -> str:
        """As the header that it was compiled with lists them. It has PTX for the last."""
        numbers: list[str] = []
        for folder in _HEADERS:
            header = os.path.join(self._folder, "include", folder, "cuda", "cuda_config.h")
            with suppress(OSError), open(header) as file:
                listed = "".join(re.findall(r"#define TF_CUDA_\w*CAPABILITIES(.*)", file.read()))
                numbers = sorted(re.findall(r"\d+", listed.replace(".", "")), key=int)
        # PTX does not help CUDA 10, whose cuBLAS and cuDNN fail on cards that came after them.
        ptx = [] if self.is_old else numbers[-1:]
        return " ".join([*(f"sm_{it}" for it in numbers), *(f"compute_{it}" for it in ptx)])

    def problem(self) -> str:
        if self.numbers != _LAST_FIRST and self.numbers < _OLDEST_SECOND:
            return "too-old"
        if not self._has_cuda:
            return "no-cuda"
        missing = self._missing_packages()
        return " ".join(["lacks", *missing]) if missing else ""

    def _missing_packages(self) -> list[str]:
        """Of those that it needs to use a GPU. A library may also come from the system."""
        installed = os.path.join(os.path.dirname(self._folder), "nvidia", "*", "lib")
        return [
            package
            for package, library in ({} if self.is_old else _LIBRARIES).items()
            if not glob.glob(os.path.join(installed, library)) and not _system_has(library)
        ]


def _system_has(pattern: str) -> bool:
    for name in {pattern.replace("[89]", "8"), pattern.replace("[89]", "9")}:
        try:
            return bool(ctypes.CDLL(name))
        except OSError:
            continue
    return False
