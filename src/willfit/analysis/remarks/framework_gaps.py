"""Why a framework could not use the card, and what mends it."""

import shlex
from functools import partial

from willfit.analysis.result import Remark
from willfit.formats.capture import FRAMEWORK_TITLES, Framework, Stage

_WITH_CUDA = {"tensorflow": "tensorflow[and-cuda]", "jax": "jax[cuda12]"}
_SUPPORTED = {"tensorflow": "1.15, or 2.16 and later", "jax": "0.6 or later"}
_WITHOUT_CUDA = "a build without CUDA. The CUDA build needs no GPU or driver."
_HIDDEN = (
    "See that CUDA_VISIBLE_DEVICES is not empty, and that the script does not hide the GPU or "
    "choose the CPU."
)


def host_gap(stage: Stage, framework: Framework) -> Remark:
    if framework.name == "torch":
        return _torch_gap(stage, framework)
    title = FRAMEWORK_TITLES[framework.name]
    has = f"{stage.python} has {title} {framework.version}"

    install = partial(_install, stage)
    with_cuda = _WITH_CUDA[framework.name]
    if framework.problem == "no-cuda":
        is_first = framework.name == "tensorflow" and framework.version.startswith("1.")
        package = "tensorflow-gpu" if is_first else with_cuda
        text = f"{has}, {_WITHOUT_CUDA}"
        return Remark("cpu-only-wheel", text, command=install(f"{package}=={framework.version}"))
    if framework.problem == "too-old":
        text = f"{has}; willfit needs {_SUPPORTED[framework.name]}."
        return Remark("old-wheel", text, command=install("--upgrade", with_cuda))
    if framework.problem == "unknown-build":
        text = f"{has}, whose allocator willfit cannot watch. Its wheels on PyPI are known."
        return Remark("unknown-wheel", text, command=install("--upgrade", with_cuda))
    if framework.problem.startswith("lacks "):
        names = framework.problem.split()[1:]
        text = f"{has}, which falls back to the CPU without {', '.join(names)}."
        mend = install(f"{with_cuda}=={framework.version}")
        return Remark("missing-packages", text, command=mend)
    if framework.problem.startswith("allocator "):
        text = (
            f"{framework.problem.split()[1]} turns off {title}'s usual allocator, the only one "
            "that willfit can watch. Check the job without it."
        )
        return Remark("other-allocator", text)
    return Remark("no-gpu-use", f"{title} worked on the CPU and never used the GPU. {_HIDDEN}")


def _torch_gap(stage: Stage, framework: Framework) -> Remark:
    has = f"{stage.python} has torch {framework.version}"
    if framework.problem == "no-cuda":
        mend = _install(stage, "--upgrade", "--force-reinstall", "torch")
        return Remark("cpu-only-wheel", f"{has}, {_WITHOUT_CUDA}", command=mend)
    mend = _install(stage, "--upgrade", "torch")
    if framework.problem == "too-old":
        text = f"{has} for CUDA {framework.cuda}; willfit needs 2.4 and CUDA 12, or later."
        return Remark("old-wheel", text, command=mend)
    return Remark("unknown-wheel", f"{has}, whose allocator willfit cannot watch.", command=mend)


def _install(stage: Stage, *words: str) -> str:
    return shlex.join([stage.python, "-m", "pip", "install", *words])


TWO_FRAMEWORKS = (
    "{} used the card through two frameworks, whose pools compete. If TensorFlow only loads data, "
    'hide the GPU from it: tf.config.set_visible_devices([], "GPU").'
)
