"""The special values of the `embeddings` option, and the default pretrained models.

The command line imports this module at startup, so it imports nothing.
"""

AUTO_EMBEDDINGS, NO_EMBEDDINGS = "auto", "none"
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
#: The commits that the published results were measured with.
PINNED_REVISIONS = frozendict(
    {
        ENGLISH_MODEL: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        MULTILINGUAL_MODEL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    }
)
