"""Chooses the libraries that are imported once for all trials."""

from willfit.fixes.trials.runner import Trial
from willfit.formats.journal.setting_sources import SettingSources
from willfit.protocol.packages import installed_package

# Importing these starts no thread that a fork would lose, and reads none of the job's settings.
_SAFE = """
    PIL accelerate datasets diffusers einops kornia lightning matplotlib networkx numpy pandas peft
    pytorch_lightning scipy sklearn sympy timm torch torchmetrics torchvision transformers
"""


def modules_to_preload(
    command: list[str], processes: list[SettingSources], baseline: Trial
) -> list[str]:
    """None, unless the command is itself the Python process that uses PyTorch."""
    root = next((process for process in reversed(processes) if process.is_root), None)
    frameworks = {stage.framework.name for stage in baseline.run.stages if stage.framework}
    if not root or frameworks != {"torch"} or baseline.run.skipping_failed:
        return []
    if baseline.run.is_distributed:
        return []
    if root.arguments[len(root.arguments) - len(command) + 1 :] != command[1:]:
        return []
    safe, names = _SAFE.split(), [name for name, _ in root.modules]
    installed = [name for name, path in root.modules if installed_package(path)]
    is_run = "-m" in root.arguments[1:2]
    program = root.arguments[2].partition(".")[0] if is_run else ""
    wanted = [name for name in installed if name.partition(".")[0] in set(safe) - {program}]
    return wanted if "torch" in names else []
