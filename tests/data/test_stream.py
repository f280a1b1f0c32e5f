import io
import sys

import pytest

from seqrl.data.translate_input import stream_examples
from seqrl.errors import InputError

BAD_FIELDS = {
    '"constraints": "Rad"': "'constraints' must be a list of phrases",
    '"constraints": [1]': "'constraints' must be a list of phrases",
    '"constraints": [[]]': "'constraints' must be a list of phrases",
    '"constraints": [["Rad", " "]]': "'constraints' must be a list of phrases",
    '"constraints": [[["Rad"]]]': "'constraints' must be a list of phrases",
    '"prefix": [4]': "'prefix' must be text",
    '"temperature": "1"': "'temperature' must be a number",
    '"temperature": true': "'temperature' must be a number",
    '"temperature": NaN': "'temperature' must be a number",
    '"topk": 1.5': "'topk' must be an integer",
    '"topk": 0': "'topk' must be an integer",
    '"target": 3': "'target' must be text",
    '"source": "b"': "the key 'source' is given twice",
    "": "invalid JSON",
}


@pytest.mark.parametrize("field", BAD_FIELDS)
def test_a_bad_field_is_refused_with_its_line(tmp_path, field):
    (path := tmp_path / "a.jsonl").write_text(f'{{"source": "a"}}\n\n{{"source": "a", {field}}}\n')
    with pytest.raises(InputError, match=f"a.jsonl:3: {BAD_FIELDS[field]}"):
        list(stream_examples(path))


def test_an_empty_source_takes_no_prefix(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"source": "a"}\n\n{"source": "", "prefix": "a"}\n')
    with pytest.raises(InputError, match=r"a\.jsonl:3: an empty source"):
        list(stream_examples(path))


def test_a_blank_line_keeps_its_place_and_other_fields_reach_rewards(tmp_path):
    (path := tmp_path / "a.JSONL").write_text('\n{"source": "a", "Prefix": "b", "topk": null, "domain": "law"}')
    blank, example = stream_examples(path)
    assert (blank.source, example.id, example.prefix, example.topk) == ("", 1, "b", None)
    assert example.extra["domain"] == "law"


def test_a_tables_search_fields_are_not_ignored_in_silence(tmp_path):
    (path := tmp_path / "a.tsv").write_text("source\tdomain\tConstraints\na\tlaw\tRad\n")
    with pytest.warns(UserWarning, match="a.tsv: .* 'constraints' .* only in a .jsonl file"):
        list(stream_examples(path))


def test_json_on_standard_input_is_not_translated_as_text(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"id": 1, "source": "a"}\n')))
    with pytest.raises(InputError, match="stdin:1: this is JSON"):
        list(stream_examples(None))
