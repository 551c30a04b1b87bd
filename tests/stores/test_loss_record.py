import pytest

from nextpix import CorruptDataError
from nextpix.settings import Settings
from nextpix.stores.loss import LOSS_ATTRIBUTE, loss_steps


@pytest.mark.parametrize("text", ['[{"future_error": 1}]', '[{"abs_error": [1, 2]}]', "[1]", "["])
def test_a_record_that_is_not_understood_says_to_upgrade(text):
    with pytest.raises(CorruptDataError, match="upgrade nextpix"):
        loss_steps({LOSS_ATTRIBUTE: text})


def test_a_bug_of_ours_is_not_called_a_bad_record(monkeypatch):
    monkeypatch.setattr(Settings, "of", None)
    with pytest.raises(TypeError):
        loss_steps({LOSS_ATTRIBUTE: '[{"abs_error": 1}]'})
