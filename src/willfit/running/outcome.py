"""What the real job held, beside what was predicted."""

from collections.abc import Iterator
from dataclasses import dataclass

from willfit.analysis.result import Result
from willfit.formats.capture import CardSpec
from willfit.protocol.real_run import Peaks
from willfit.units import size_text

_WORDS = {"allocated": "Tensors at the peak", "reserved": "Reserved", "context": "Context"}


@dataclass(frozen=True)
class Figure:
    """Field names are public."""

    name: str  # "allocated", "reserved" or "context"
    real_bytes: int
    predicted_bytes: int | None  # None under a saved plan, which holds only the need


def real_figures(peaks: list[Peaks], predicted: Result | None, card: CardSpec) -> list[Figure]:
    """Each is that of the process in which it is largest."""
    if not peaks:
        return []
    peak = predicted and predicted.peak
    allocated = max(s.allocated_bytes for s in predicted.stages) if predicted and peak else None
    figures = [Figure("allocated", max(each.allocated for each in peaks), allocated)]
    if reserved := max(each.reserved for each in peaks):
        figures.append(Figure("reserved", reserved, peak.reserved_bytes if peak else None))
    # Only a dry run shows which GPU the job takes, and other processes would count as context.
    if predicted and peak and card.local and len(peaks) == 1 and peaks[0].free_without_pool:
        context = card.local.free_bytes - peaks[0].free_without_pool
        figures += [Figure("context", context, card.context_bytes)] * (context > 0)
    return figures


def describe_figures(figures: list[Figure], scratch: int, is_whole: bool) -> Iterator[str]:
    for figure in figures:
        real, predicted = size_text(figure.real_bytes), figure.predicted_bytes
        text = f"{_WORDS[figure.name]}: {'really' if is_whole else 'before it failed,'} {real}"
        if predicted:
            text += f", predicted {size_text(predicted)}"
            text += f" ({figure.real_bytes / predicted - 1:+.1%})" * is_whole
            if scratch and figure.name == "allocated":
                text += f" without up to {size_text(scratch)} of cuDNN's scratch"
        yield text + "."
