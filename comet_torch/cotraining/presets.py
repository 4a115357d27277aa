"""The two presets: the paper's configuration, and the more accurate default."""

from dataclasses import dataclass

from comet_torch.learners.candidates import ConfidentRowProposer
from comet_torch.learners.views import NonlinearView, PlainView


@dataclass(frozen=True)
class Preset:
    """A variant of CoMet. Unless `uses_ensemble` is set, the two learners make the prediction."""

    name: str
    view_type: type[PlainView | NonlinearView]
    proposer: ConfidentRowProposer
    uses_ensemble: bool = False


_PAPER_PROPOSER = ConfidentRowProposer(n_per_group=4, top_fraction=0.1)
_DEFAULT_PROPOSER = ConfidentRowProposer(
    n_per_group=32, top_fraction=0.5, follows_prior=True, adds_empty_candidate=True
)
PRESETS = frozendict(
    paper=Preset("paper", PlainView, _PAPER_PROPOSER),
    default=Preset("default", NonlinearView, _DEFAULT_PROPOSER, uses_ensemble=True),
)

# Standard co-training: one candidate, each view's two most confident rows of each class.
MOST_CONFIDENT = ConfidentRowProposer(n_per_group=2, top_fraction=0.0)


def get_preset(name: str) -> Preset:
    """Return the preset called `name`, or raise ValueError."""
    if not isinstance(name, str) or name not in PRESETS:
        raise ValueError(f"preset must be 'default' or 'paper', got {name!r}.")
    return PRESETS[name]
