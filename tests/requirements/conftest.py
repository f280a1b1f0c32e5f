import pytest

from seqrl.models import AutoTranslator


@pytest.fixture(scope="package")
def german():
    return AutoTranslator("google-t5/t5-small", "translate English to German: ").eval()
