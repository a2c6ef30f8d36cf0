"""Keeps each GPU's calibration, and gives its card the measured figures."""

import json
import os
import re
from dataclasses import asdict, replace
from pathlib import Path

from willfit.analysis.verdict import card_spec
from willfit.cards.gpu import Gpu
from willfit.cards.local import card_of
from willfit.cards.sizes import MIB
from willfit.errors import UsageError
from willfit.formats.capture import Calibration, CardSpec, LocalGpu
from willfit.formats.capture.checks import check_calibration
from willfit.formats.typed_json import decode
from willfit.saving import write_output

FORMAT = 1
_LARGEST_FILE = MIB
_CONTEXT_MARGIN = 0.1  # other jobs load other kernels


def path_of(gpu: Gpu) -> Path:
    """The virtual card can answer to a real one's UUID, so its file has another name."""
    state = os.environ.get("XDG_STATE_HOME", "")
    home = state if os.path.isabs(state) else os.path.expanduser("~/.local/state")
    name = "virtual-" * gpu.is_virtual + re.sub(r"[^\w-]", "_", gpu.uuid or gpu.name)
    return Path(home, "willfit", "calibrations", f"{name}.json")


def make_folder(gpu: Gpu) -> None:
    folder = path_of(gpu).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot make {folder}: {error.strerror}. Set XDG_STATE_HOME to a folder of yours."
        ) from None


def keep(gpu: Gpu, calibration: Calibration) -> None:
    document = {"format": FORMAT, "willfit": "calibration", **asdict(calibration)}
    write_output(path_of(gpu), json.dumps(document, indent=2).encode() + b"\n")


def forget(gpu: Gpu) -> bool:
    """Returns whether there was one."""
    try:
        path_of(gpu).unlink()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise UsageError(f"Cannot delete {path_of(gpu)}: {error.strerror}.") from None
    return True


def calibrated_card(gpu: Gpu) -> CardSpec:
    card, (calibration, why_not) = card_spec(card_of(gpu)), _usable_calibration(gpu)
    if calibration:
        context, largest = calibration.context_bytes, calibration.largest_context_bytes
        # One build of one framework was measured, so the range never ends lower than it did.
        high = max(largest, int(context * (1 + _CONTEXT_MARGIN)), card.context_range_bytes[1])
        card = replace(
            card,
            capacity_bytes=calibration.capacity_bytes,
            multiprocessors=calibration.multiprocessors,
            context_bytes=context,
            context_range_bytes=(int(context * (1 - _CONTEXT_MARGIN)), high),
        )
    free = min(max(gpu.free_bytes, MIB), card.capacity_bytes)  # a report needs some room to draw
    return replace(card, local=LocalGpu(gpu.label, free, calibration, why_not))


def _usable_calibration(gpu: Gpu) -> tuple[Calibration | None, str]:
    """Or why the one that is there is not."""
    try:
        with path_of(gpu).open("rb") as file:
            document = json.loads(file.read(_LARGEST_FILE))
        calibration: Calibration = decode(Calibration, document, "calibration")
        check_calibration(calibration)
    except (FileNotFoundError, NotADirectoryError):
        return None, ""
    except (OSError, ValueError, RecursionError):
        return None, "its file is damaged or cannot be read"
    if document.get("format") != FORMAT:
        return None, "another release of willfit took it"
    if calibration.is_virtual != gpu.is_virtual:
        return None, f"it was taken on {'the virtual' if calibration.is_virtual else 'a real'} card"
    if calibration.driver != gpu.driver:
        return None, "the driver has changed"
    if not 0.9 * gpu.total_bytes <= calibration.capacity_bytes <= gpu.total_bytes + MIB:
        return None, "the card's size has changed"  # as when ECC is turned on
    return calibration, ""
