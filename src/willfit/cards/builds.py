"""Which cards a build of a framework has kernels for."""

import re

_TARGET = re.compile(r"(sm|compute)_(\d{1,2})(\d)([a-z]?)\b")


def has_binary_for(architectures: str, capability: tuple[int, int]) -> bool:
    """A binary runs on later cards of its own major version, unless it is for one chip."""
    return any(
        form == "sm" and target[0] == capability[0] and _reaches(target, suffix, capability)
        for form, target, suffix in _targets(architectures)
    )


def supports(architectures: str, capability: tuple[int, int]) -> bool:
    """The driver compiles PTX for any later card. A build that lists nothing may run anywhere."""
    targets = _targets(architectures)
    return (
        not targets
        or has_binary_for(architectures, capability)
        or any(
            form == "compute" and _reaches(target, suffix, capability)
            for form, target, suffix in targets
        )
    )


def _reaches(target: tuple[int, int], suffix: str, capability: tuple[int, int]) -> bool:
    return target == capability if suffix == "a" else target <= capability


def _targets(architectures: str) -> list[tuple[str, tuple[int, int], str]]:
    """From nvcc's names, such as "sm_80 sm_90a compute_90"."""
    found = _TARGET.findall(architectures)
    return [(form, (int(major), int(minor)), suffix) for form, major, minor, suffix in found]
