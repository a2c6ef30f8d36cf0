"""Where made-up values may have made the run smaller or shorter than the real job."""

import os
from collections.abc import Iterator

from willfit.analysis.measures.places import library_line, site_at, step_at, users_frame, where
from willfit.analysis.result import Remark
from willfit.formats.capture import Stage
from willfit.protocol.kinds import NoteKind
from willfit.protocol.records.marks import Unbounded
from willfit.protocol.remarks import Gap

_GAPS: dict[NoteKind, tuple[Gap, str]] = {
    "unknown-shape": (
        "value-dependent-shape",
        "A whole number that depends on weights was read as a made-up one. If it is a size, the "
        "figures may be too low.",
    ),
    "left-loop": ("value-dependent-loop", "A made-up value ended a loop, perhaps too soon."),
    "growing-wait": (
        "value-dependent-loop",
        "A loop that waits for a value was ended while its memory was still growing.",
    ),
    "missed-branch": (
        "value-dependent-branch",
        "A made-up value decided against a branch that does work on the card.",
    ),
}


def may_have_overrun(stage: Stage) -> bool:
    """Such as sampling that never meets its last token: its late steps are not the job's."""
    kinds = {note.kind for note in stage.notes}
    unfinished = stage.stopped or stage.exit_code is None
    trains = any(site.phase == "backward" for site in stage.sites)
    return bool("waits" in kinds and (unfinished or "growing-wait" in kinds) and not trains)


def last_touches(stage: Stage) -> set[int]:
    """Sites where a library reads a made-up size only to finish a prediction that no layer sees,
    as when it pastes each mask into its box."""
    return {
        site
        for position, (site,) in stage.marked(Unbounded)
        if _is_last_touch(stage, position, site)
    }


def _is_last_touch(stage: Stage, position: int, number: int) -> bool:
    site = stage.sites[number]
    caller = users_frame(stage, site)
    frames = [stage.frames[index] for index in site.frames]
    inner = frames[: frames.index(caller)] if caller else []
    if site.phase != "evaluation" or all(frame.package == "torch" for frame in inner):
        return False
    call, modules = site.frames[len(inner) :], list[str]()
    for index in range(position, len(stage.events)):
        if stage.events[index] > 0:
            later = site_at(stage, index)
            if later.frames[-len(call) :] != call or step_at(stage, index) > step_at(
                stage, position
            ):
                break
            modules.append(later.module)
    return all(name in ("", modules[0]) and "." not in name for name in modules)


def value_gaps(stage: Stage) -> Iterator[Remark]:
    harmless = last_touches(stage)
    for kind, (slug, text) in _GAPS.items():
        sites = {
            os.path.basename(note.detail) or where(stage, stage.sites[note.site]): note.site
            for note in stage.notes
            if note.kind == kind and not (kind == "unknown-shape" and note.site in harmless)
        }
        for line, site in sites.items():
            inner = library_line(stage, stage.sites[site])
            yield Remark(slug, f"{text} It was read at {inner}." if inner else text, line)

    if may_have_overrun(stage) and (stage.stopped or stage.exit_code is None):
        text = "The job may have gone on far past its real end, waiting for a made-up value."
        yield Remark("value-dependent-loop", text)

    seen = {note.kind: note.detail for note in stage.notes}
    if "read" not in seen or stage.stopped or stage.exit_code != 0:
        return
    if "stops-early" in seen:
        text = (
            f"{seen['stops-early']} judged made-up values, so it may have ended the job too soon."
        )
        yield Remark("early-stopping", text)
    phases = {site.phase for site in stage.sites}
    if "has-optimizer" in seen and "forward" in phases and "backward" not in phases:
        text = f"{stage.name} made an optimizer and never trained. A made-up value may be why."
        yield Remark("never-trained", text)
