"""Cards on which the job's build of its framework cannot run, however much room they have."""

from collections.abc import Iterator, Sequence

from willfit.analysis.result import Remark
from willfit.cards.builds import supports
from willfit.formats.capture import FRAMEWORK_TITLES, CardSpec, Framework, Run


def build_lacking(run: Run, card: CardSpec) -> Framework | None:
    builds = [stage.framework for stage in run.stages if stage.used_card and stage.framework]
    if not any(stage.framework for stage in run.stages):  # it may ignore a card that is too old
        builds = [each for stage in run.stages for each in stage.setup.imported]
    lacking = (each for each in builds if not supports(each.architectures, card.compute_capability))
    return next(lacking, None)


def build_assumptions(run: Run, cards: Sequence[CardSpec]) -> Iterator[Remark]:
    for card in cards:
        build = build_lacking(run, card)
        if not build and card == run.card:  # as an older capture says it
            build = next((s.framework for s in run.stages if s.noted("unsupported-card")), None)
        if build and not card.name.endswith("card"):  # which stands for any of its size
            major, minor = card.compute_capability
            text = (
                f"{FRAMEWORK_TITLES.get(build.name, build.name)} {build.version}, as built for "
                f"CUDA {build.cuda}, does not support {card.name} (compute capability "
                f"{major}.{minor}). The real job needs a build that does."
            )
            yield Remark("unsupported-card", text)
