"""The input of the page's Finish view."""

import pytest

from comet_torch.labeling.web.export import parse_percentage


def test_parse_percentage_comma_or_percent_sign_returns_fraction():
    assert [parse_percentage(text) for text in ("97,5", "97.5 %", "")] == [0.975, 0.975, None]
    with pytest.raises(ValueError, match="not a percentage"):
        parse_percentage("0.95")
