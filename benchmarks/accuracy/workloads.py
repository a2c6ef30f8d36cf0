"""Turn a measured row into the job and the card that reproduce it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rows import Row

JOBS = Path(__file__).resolve().parent / "jobs"

T4 = ("--gpu", "T4")
A100 = ("--gpu", "A100 40 GB")
XMEM_CARDS = {
    "RTX 3060 12GB": ("--gpu", "RTX 3060 12 GB", "--memory", "12622168064"),
    "RTX 4060 8GB": ("--gpu", "RTX 4060", "--memory", "8318222336"),
}
# Without lazy loading an A100's context took 1,823 MiB, which is 1,301 MiB more than with it.
RTX_3090_IN_2022 = ("--gpu", "RTX 3090", "--memory", "23.70GiB", "--in-use", "1301MiB")


@dataclass(frozen=True)
class Workload:
    """Rows that differ only in their metric have equal workloads, and so share a run."""

    card: tuple[str, ...]
    script: Path
    arguments: tuple[str, ...]

    @property
    def name(self) -> str:
        """Fit for a file."""
        digest = hashlib.sha256(repr((self.card, self.arguments)).encode()).hexdigest()
        return f"{self.script.stem}-{digest[:12]}"


def of(row: Row) -> Workload:
    return SOURCES[row.source](row)


def _fitcheck(row: Row) -> Workload:
    arguments = ("--model", row.model, "--batch", row.batch, "--tokens", *row.shape)
    arguments += _options(row, "attention", "lora_r", "checkpointing")
    return Workload((*T4, "--memory", str(14912 * 2**20)), JOBS / "fitcheck.py", arguments)


def _preflight(row: Row) -> Workload:
    return Workload(T4, JOBS / "preflight.py", (*_model_and_input(row), "--task", row.task))


def _xmem(row: Row) -> Workload:
    arguments = (*_model_and_input(row), "--task", row.task, "--optimizer", row.optimizer)
    arguments += _options(row, "zero_grad", "num_classes")
    return Workload(XMEM_CARDS[row.gpu], JOBS / "xmem.py", arguments)


def _raschka(row: Row) -> Workload:
    arguments = (*_model_and_input(row), "--precision", row.precision, "--optimizer", row.optimizer)
    arguments += _options(row, "zero_grad", "num_classes", "accumulate", "lightning_fabric")
    # The source names no card. It had bfloat16 and held 27 GB.
    return Workload(A100, JOBS / "raschka.py", arguments)


def _gpumemnet_mlp(row: Row) -> Workload:
    widths = row.model.removeprefix("mlp:").split("-")
    arguments = ("--widths", *widths, "--batch", row.batch, *_options(row, "samples"))
    return Workload(A100, JOBS / "gpumemnet_mlp.py", arguments)


def _gpumemnet_cnn(row: Row) -> Workload:
    arguments = (*_model_and_input(row), *_options(row, "aux_logits"))
    return Workload(A100, JOBS / "gpumemnet_cnn.py", arguments)


def _timm(row: Row) -> Workload:
    arguments = (*_model_and_input(row), *_options(row, "layout"))
    return Workload(RTX_3090_IN_2022, JOBS / "timm_train.py", arguments)


def _litgpt(row: Row) -> Workload:
    arguments = ("--model", row.model, "--batch", row.batch)
    arguments += _options(row, "lora_r", "targets", "quantize")
    return Workload(("--gpu", "A10G"), JOBS / "litgpt_lora.py", arguments)


def _model_and_input(row: Row) -> tuple[str, ...]:
    return ("--model", row.model, "--batch", row.batch, "--shape", *row.shape)


def _options(row: Row, *names: str) -> tuple[str, ...]:
    """The flags for those of the named options that the row has."""
    return tuple(
        "--" + name.replace("_", "-") + (f"={value}" if value else "")
        for name, value in row.options.items()
        if name in names
    )


SOURCES: dict[str, Callable[[Row], Workload]] = {
    "fitcheck": _fitcheck,
    "preflight": _preflight,
    "xmem": _xmem,
    "xmem-held-out": _xmem,
    "raschka": _raschka,
    "gpumemnet-mlp": _gpumemnet_mlp,
    "gpumemnet-cnn": _gpumemnet_cnn,
    "timm": _timm,
    "litgpt": _litgpt,
}
