"""Compare willfit's convolution workspaces with cuDNN's own, for the shapes in saved captures.

Exits with 1 if a convolution requires a workspace, which need would then leave out.
"""

import argparse
import math
import sys
from pathlib import Path

from deviceless import Cudnn

from willfit.analysis.measures.scratch_sizes import preferred_bytes
from willfit.cards import find_card
from willfit.formats.capture import Convolution
from willfit.formats.capture.file import load_capture

CARDS = "T4", "A100 40 GB", "RTX 3090", "RTX 4090", "H100", "RTX 5090"
SMALLEST_OPERANDS = 64 << 20
NEGLIGIBLE = 1 << 20
AGREEMENT = 0.1  # of the operands' size


def operand_bytes(convolution: Convolution) -> int:
    shapes = convolution.input, convolution.weight, convolution.output
    return sum(map(math.prod, shapes)) * convolution.element_bytes


def large_convolutions(folder: Path) -> set[Convolution]:
    found: set[Convolution] = set()
    for path in folder.glob("*.willfit"):
        with path.open("rb") as file:
            for stage in load_capture(file, str(path)).runs[0].stages:
                found.update(stage.use.convolutions)
    return {each for each in found if operand_bytes(each) >= SMALLEST_OPERANDS}


def compare(name: str, convolutions: set[Convolution]) -> bool:
    card = find_card(name)
    cudnn = Cudnn(card)
    agreed = requiring = 0
    for convolution in convolutions:
        engines = cudnn.engines(convolution)
        estimate = preferred_bytes(convolution, card.compute_capability, benchmarked=False)
        error = abs(estimate - engines[0].workspace_bytes)
        agreed += error <= AGREEMENT * operand_bytes(convolution)
        lean = [engine for engine in engines if engine.workspace_bytes <= NEGLIGIBLE]
        requiring += not any(engine.deterministic for engine in lean)
    share = agreed / len(convolutions)
    print(f"{name:11} first choice matched for {share:.0%}; {requiring} require a workspace")
    return not requiring


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", type=Path, help="a folder that run.py --captures has filled")
    convolutions = large_convolutions(parser.parse_args().captures)
    if not convolutions:
        parser.error("no capture there has a large convolution")
    print(f"{len(convolutions)} convolutions")
    optional = [compare(name, convolutions) for name in CARDS]
    return int(not all(optional))


if __name__ == "__main__":
    sys.exit(main())
