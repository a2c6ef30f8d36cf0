"""What NCCL takes for itself, unseen by the virtual card. docs/evidence.md has the sources."""

from collections.abc import Iterable
from typing import NamedTuple

from willfit.formats.capture import Communicator


class Estimate(NamedTuple):
    low: int = 0
    usual: int = 0
    high: int = 0


# In MiB. NCCL opens far more channels over NVLink, which these generations' cards may have.
_WITH_NVLINK = ((7, 0), (8, 0), (9, 0), (10, 0), (10, 3))
_COMMUNICATOR = {True: Estimate(256, 688, 2048), False: Estimate(32, 160, 688)}
_PEER = {True: Estimate(0, 480, 600), False: Estimate(0, 24, 96)}
_PEERS_ON_MACHINE = 7  # those beyond it share one buffer


def nccl_bytes(communicators: Iterable[Communicator], capability: tuple[int, int]) -> Estimate:
    alive, has_nvlink = list(communicators), capability in _WITH_NVLINK
    peers = sum(min(each.peers, _PEERS_ON_MACHINE) for each in alive)
    pairs = zip(_COMMUNICATOR[has_nvlink], _PEER[has_nvlink], strict=True)
    return Estimate(*((len(alive) * whole + peers * one) << 20 for whole, one in pairs))
