"""Gaps that the user has read and takes on, with --accept."""

import os
import re
from collections.abc import Sequence

from willfit.analysis.result import Remark
from willfit.errors import UsageError

# The user can know what these would have shown. The other gaps mean that the job did not run.
ACCEPTABLE = (
    *("unreached-branch", "unseen-sizes", "unseen-data", "tried-branch", "timeout"),
    *("value-dependent-branch", "value-dependent-loop", "value-dependent-shape"),
    *("early-stopping", "never-called", "never-trained", "no-input", "left-running", "other-gpu"),
    *("stopped-early", "unlike-ranks", "unsupported-call", "unwatched", "refused"),
)


def parse_accepted(texts: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(_parse, texts))


def _parse(text: str) -> str:
    match = re.fullmatch(r"([^:]+)(?::(.+):([0-9]{1,9}))?", text.strip())
    if not match:
        raise UsageError(f"--accept takes SLUG or SLUG:FILE:LINE, not {text!r}.")
    slug, file, line = match.groups()
    if slug not in ACCEPTABLE:
        raise UsageError(f"{slug!r} cannot be accepted. These can: {', '.join(ACCEPTABLE)}.")
    return f"{slug}:{os.path.basename(file)}:{int(line)}" if file else slug


def argument_for(remark: Remark) -> str:
    return f"{remark.kind}:{remark.where}" if remark.where else remark.kind


def is_accepted(remark: Remark, accepted: Sequence[str]) -> bool:
    is_named = remark.kind in accepted or argument_for(remark) in accepted
    return is_named and remark.kind in ACCEPTABLE
