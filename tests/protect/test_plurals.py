import pytest

from seqrl.protect.choices import plural_categories, source_of_form


@pytest.mark.parametrize(
    ("code", "firsts"),
    [
        ("fr", {"one": [0, 1], "many": [1_000_000], "other": [2, 3]}),
        ("fr_XX", {"one": [0, 1], "many": [1_000_000], "other": [2, 3]}),
        ("pt-pt", {"one": [1], "many": [1_000_000], "other": [0, 2]}),
        ("pol_Latn", {"one": [1], "few": [2, 3], "many": [0, 5], "other": []}),
        ("sr@latin", {"one": [1, 21], "few": [2, 3], "other": [0, 5]}),
        ("ja", {"other": [0, 1]}),
        ("qq", {}),
        (None, {}),
    ],
)
def test_a_language_is_known_by_any_of_its_codes(code, firsts):
    assert [(name, numbers[:2]) for name, numbers in plural_categories(code).items()] == list(firsts.items())


@pytest.mark.parametrize(
    ("language", "category", "singular", "plural", "source"),
    [
        ("pl", "one", "One file", "# files", "One file"),
        ("pl", "few", "One file", "# files", "# files"),
        ("ja", "other", "# file", "# files", "# files"),
        ("fr", "one", "# file", "# files", "# file"),
        ("fr", "one", "File", "Files", "File"),
        ("fr", "one", "There is a file.", "There are # files.", "There is # file."),
        ("ru", "one", "One file", "# files", "# file"),
        ("ru", "one", "Send a friend this file", "Send a friend these # files", "Send a friend these # files"),
    ],
)
def test_a_form_that_serves_several_numbers_shows_the_number(language, category, singular, plural, source):
    assert source_of_form(plural_categories(language)[category], singular, plural, "#") == source
