"""The names of the comet_ columns, which an output adds to the user's table."""

LABEL_COLUMN = "comet_label"
CONFIDENCE_COLUMN = "comet_confidence"
SOURCE_COLUMN = "comet_source"
REVIEW_COLUMN = "comet_review"
CHECK_COLUMN = "comet_check"
OPTIONS_COLUMN = "comet_options"
PROGRESS_COLUMN = "comet_progress"
DOUBT_COLUMN = "comet_doubt"
REASON_COLUMN = "comet_reason"
#: A probability column is named with this prefix and a class name.
PROBA_PREFIX = "comet_proba_"

COMET_COLUMNS = (
    *(LABEL_COLUMN, CONFIDENCE_COLUMN, SOURCE_COLUMN, REVIEW_COLUMN, CHECK_COLUMN),
    *(OPTIONS_COLUMN, PROGRESS_COLUMN, DOUBT_COLUMN, REASON_COLUMN),
)
#: The columns that `predict` writes.
PREDICTION_COLUMNS = (LABEL_COLUMN, CONFIDENCE_COLUMN, CHECK_COLUMN)
