"""Chooses the libraries that are imported once for all trials."""

from willfit.fixes.trials.launchers import may_use_more_cards
from willfit.fixes.trials.trial import Trial
from willfit.formats.journal.setting_sources import SettingSources
from willfit.protocol.packages import installed_package

# Importing these starts no thread that a fork would lose, and reads none of the job's settings.
_SAFE = """
    PIL accelerate datasets diffusers einops kornia lightning matplotlib networkx numpy pandas peft
    pytorch_lightning scipy sklearn sympy timm torch torchmetrics torchvision transformers
"""


def may_be_forked(baseline: Trial) -> bool:
    run = baseline.run
    frameworks = {stage.framework.name for stage in run.stages if stage.framework}
    has_others = may_use_more_cards(run, baseline.result.command)
    return frameworks == {"torch"} and not (run.skipping_failed or has_others)


def modules_to_preload(command: list[str], processes: list[SettingSources]) -> list[str]:
    """None, unless the command is itself the Python process that uses PyTorch."""
    root = next((process for process in reversed(processes) if process.is_root), None)
    if not root:
        return []
    if root.arguments[len(root.arguments) - len(command) + 1 :] != command[1:]:
        return []
    is_run = "-m" in root.arguments[1:2]
    safe = set(_SAFE.split()) - {root.arguments[2].partition(".")[0] if is_run else ""}
    known = [(name, path) for name, path in root.modules if name.partition(".")[0] in safe]
    wanted = [name for name, path in known if installed_package(path)]
    return wanted if "torch" in wanted else []
