"""What `run` returns. It is apart so that the other verbs do not load the planner."""

from dataclasses import dataclass

from willfit.public.explanation import Explanation, public_explanation
from willfit.public.results import Result, public_result
from willfit.public.subclassing import as_subclass
from willfit.running.job import Ran as PlainRan


@dataclass(frozen=True)
class Ran(PlainRan):
    """What became of `run`."""

    report: Result | None = None
    explanation: Explanation | None = None


def public_ran(ran: PlainRan) -> Ran:
    report = ran.report and public_result(ran.report)
    explanation = ran.explanation and public_explanation(ran.explanation)
    return as_subclass(Ran, ran, report=report, explanation=explanation)
