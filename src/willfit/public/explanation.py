"""`explain` and its result. They are apart from the other verbs so that they start fast."""

import os
from dataclasses import dataclass, field

from willfit import logs as plain
from willfit.public.subclassing import as_subclass


@dataclass(frozen=True, kw_only=True)
class Explanation(plain.Explanation):
    """Of several logs, the last; the others are in `earlier`. None: the log does not say."""

    earlier: list["Explanation"] = field(default_factory=list)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from willfit.reports.notebook import explanation_bundle

        return explanation_bundle(self)


def public_explanation(explanation: plain.Explanation) -> Explanation:
    earlier = list(map(public_explanation, explanation.earlier))
    return as_subclass(Explanation, explanation, earlier=earlier)


def explain(*logs: str | os.PathLike[str], text: str | None = None) -> Explanation:
    """Say what a log or a PyTorch memory snapshot means; of several, also what changed.

    `logs` are files, and "-" is standard input. `text` is a log itself, and counts as the last.
    """
    return public_explanation(plain.explain_logs(*logs, text=text))
