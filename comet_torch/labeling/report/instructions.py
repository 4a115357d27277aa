"""The instructions for each user interface: the only advice that names flags, views or calls."""

from dataclasses import dataclass, replace
from enum import StrEnum


class Interface(StrEnum):
    """The user interface in which the advice is displayed."""

    COMMAND = "command"
    PAGE = "page"  # The review page's Finish view, and its report.
    PAGE_HEADER = "page header"  # The sentence above the row to label.
    LABELER = "labeler"


@dataclass(frozen=True, kw_only=True)
class Instructions:
    """One interface's instructions, as format strings that are empty or whole sentences.

    Attributes
    ----------
    sample, review : how to label `{count}` random rows, or the most useful ones
    marked : how to label the rows that the output marks; None if the interface asks for rows itself
    skipped : how to label the random rows that were skipped
    declare_random : how to declare the user's own labels a random sample
    correct : how to correct or confirm a label that looks wrong
    confirm_copied : how to confirm a label that looks pasted
    declare_unlabeled : how to declare a value of the target to mean no label
    abandon_sample : how to abandon a partial sample; it follows `marked`
    repeat_learn_from : follows an instruction to run again, if the last run had auxiliary files
    stop : the words that follow "You can stop"
    """

    sample: str
    review: str
    marked: str | None = None
    skipped: str
    declare_random: str = ""
    correct: str
    confirm_copied: str
    declare_unlabeled: str = ""
    abandon_sample: str = ""
    repeat_learn_from: str = ""
    stop: str = ""


_PAGE_INSTRUCTIONS = Instructions(
    sample="The review page asks for them next, under Label.",
    review="The review page picks the most useful ones, under Label.",
    skipped="The review page lists skipped rows under Find rows.",
    correct="Correct or confirm them on the review page, under Find rows.",
    confirm_copied="If you did look at each row, confirm them on the review page, under Find rows.",
)
INSTRUCTIONS = frozendict(
    {
        Interface.COMMAND: Instructions(
            sample="To mark them, run 'comet-torch label' on {output} with --sample {count}.",
            review="To mark the most useful, run 'comet-torch label' on {output} with --review 20.",
            marked=(
                "Type the labels into {target!r} in {output}, and run 'comet-torch label' on that "
                "file."
            ),
            skipped="",
            declare_random="If you picked your own rows at random, pass --sampled instead.",
            declare_unlabeled="If one of the values means no label, pass it to --unlabeled.",
            abandon_sample="To give up the sample, pass --sample 0.",
            repeat_learn_from="Pass the same --learn-from.",
            correct="Correct them, or type ok in comet_doubt.",
            confirm_copied=(
                "If you did look at each row, change 'copied' to 'checked' in comet_review."
            ),
        ),
        Interface.PAGE: _PAGE_INSTRUCTIONS,
        Interface.PAGE_HEADER: replace(
            _PAGE_INSTRUCTIONS,
            sample="",
            review="",
            skipped="Skipped rows are under Find rows.",
            stop=" and choose Finish",
        ),
        Interface.LABELER: Instructions(
            sample="Labeler.next() asks for them.",
            review="Labeler.next() picks the most useful ones.",
            skipped="Labeler.answer() takes skipped rows too, and Labeler.show() lists them.",
            declare_random="If you picked your own rows at random, pass sampled=True instead.",
            correct="Correct or confirm them with Labeler.answer() or Labeler.show().",
            confirm_copied="If you did look at each row, confirm it with Labeler.answer().",
        ),
    }
)
