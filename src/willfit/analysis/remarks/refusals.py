"""A job that was refused something may have gone on without it, and so have done less."""

from collections.abc import Iterator

from willfit.analysis.result import Remark
from willfit.formats.capture import Run

_WHAT_HAPPENED = {
    "refused": "The dry run refused {}, so the job may have gone another way than it really would.",
    "answer": "The dry run held back {}, and the job read the answer that was made up for it.",
}


def refusal_gaps(run: Run) -> Iterator[Remark]:
    for item in run.held_back:
        if item.kind in _WHAT_HAPPENED:
            text = f"{_WHAT_HAPPENED[item.kind].format(item.subject)} To allow it: {item.flag}."
            if "--allow-host" in item.flag:
                text += " With --allow-host, what the job writes there is real."
            yield Remark("refused", text)
