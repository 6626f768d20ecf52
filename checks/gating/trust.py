"""Choose a gate's card file and waivers. They are never the candidate's, which could excuse itself."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from checks.auditing.request import Inputs, refuse_bad_options
from checks.auditing.waivers import named_waivers
from checks.gating.judging import ACCEPTED
from checks.options import Options, PathLike
from checks.reports.outcome import Outcome
from schemas.card import card_of_release, read_card
from schemas.sources import locate
from schemas.sources.own_files import OWN_CARD, OWN_WAIVERS
from schemas.sources.source import Location
from threedcs_common.errors import CannotRun
from threedcs_common.output import in_words
from threedcs_common.typed_toml import TypedFile

FLAGS = {OWN_CARD: "--card", OWN_WAIVERS: "--waivers"}


class GateInputs(NamedTuple):
    candidate: Inputs
    baseline: Location | None
    not_carried: dict[str, list[str]]
    """For each of the release's own files, the files that the gate used and the candidate does not carry."""

    def to_publish(self, report: Outcome) -> Iterator[str]:
        """Say what the candidate lacks for a user's audit, with no flags, to pass as this gate did."""
        if report.exit_code:
            return
        if self.not_carried[OWN_CARD]:
            yield f"add {self.not_carried[OWN_CARD][0]} to the release as {OWN_CARD}"
        if any(waiver.matched for waiver in report.waivers):
            if files := self.not_carried[OWN_WAIVERS]:
                yield f"add the waivers of {in_words(files)} to the release, in {OWN_WAIVERS}"
            if report.diff and any(use.reason == ACCEPTED for use in report.waivers):
                yield f"add the accepted errors to {OWN_WAIVERS}; `waive` writes them, given --failures"


def gate_inputs(source: PathLike, options: Options) -> GateInputs:
    """Find both revisions. The card file and the waivers are the named ones, or else the baseline's."""
    refuse_bad_options(options)
    card, card_file = read_card(options.card) if options.card else (None, None)
    waivers, _ = named_waivers(options.waivers)
    candidate = locate(source, stream=options.stream)
    baseline = None if options.baseline is None else locate(options.baseline, stream=options.stream)
    if card is None:
        card_file = baseline.own_file(OWN_CARD) if baseline else None
        card = card_of_release(card_file)
    inherited = baseline.own_file(OWN_WAIVERS) if baseline and not options.waivers else None
    inherited_waivers = [inherited] if inherited else []
    used = {OWN_CARD: [card_file] if card_file else [], OWN_WAIVERS: [*waivers, *inherited_waivers]}
    return GateInputs(
        Inputs(candidate.shaped(card.shape), card, waivers, inherited_waivers),
        baseline and baseline.shaped(card.shape),
        {name: _not_carried(candidate, name, files) for name, files in used.items()},
    )


def _not_carried(candidate: Location, name: str, used: Sequence[TypedFile]) -> list[str]:
    """Return the used files that the candidate lacks. One of its own that is not among them is refused."""
    carried = candidate.own_file(name)
    if carried and carried.text not in (file.text for file in used):
        problem = (
            f"differs from {in_words([one.label for one in used])}" if used else "this gate does not use"
        )
        raise CannotRun(
            f"the candidate carries a {name} that {problem}, and its users would be held to that file; "
            f"review it, and then name your reviewed copy with {FLAGS[name]}"
        )
    return [file.label for file in used if not carried or file.text != carried.text]
