"""What the user has allowed a dry run."""

from dataclasses import dataclass

from willfit.sandbox.network.rules import EVERY_HOST, Endpoint


@dataclass(frozen=True)
class Protection:
    unprotected: bool = False
    offline: bool = False
    allow_write: tuple[str, ...] = ()
    allow_hosts: tuple[Endpoint, ...] = ()
    allow_reads: tuple[Endpoint, ...] = ()

    @property
    def allows_every_host(self) -> bool:
        return Endpoint(EVERY_HOST) in self.allow_hosts and not self.offline

    @property
    def is_sealed(self) -> bool:
        """Whether all that the job writes or sends is held back."""
        return not (self.unprotected or self.allow_write or self.allow_hosts)
