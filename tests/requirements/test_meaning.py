import pytest

from seqrl.records import Example
from seqrl.requirements.meaning import keeps_content, keeps_facts, only_resizes
from seqrl.rewards import Advice

SURPRISED, AT_EASE = 5.0, 0.1


@pytest.mark.parametrize(
    ("source", "first", "text", "keeps"),
    [
        ("No Results Found", "Aucun résultat n'a été trouvé", "Résultat trouvé", False),
        ("No Results Found", "Aucun résultat n'a été trouvé", "Aucun résultat", True),
        ("It does not work.", "Es funktioniert nicht.", "Es geht.", False),
        ("It works.", "Es funktioniert gut.", "Es geht nicht.", False),
        ("It does not work.", "Es funktioniert.", "Es geht nicht.", True),
        ("Unable to open", "Ne peut pas ouvrir", "Peut ouvrir", False),
        ("It is not here.", "它不在这里。", "它在这里。", False),
        ("Move three items", "Déplacer 3 éléments", "Déplacer les éléments", False),
        ("Wait 1,000 days", "Warte 1.000 Tage lang", "Warte 1000 Tage", True),
        ("Thanks. See you.", "Vielen Dank. Bis bald.", "Vielen Dank.", False),
        ("Choose Folder", "Choisissez le dossier", "dossier le dossier", False),
        ("Open {name} now", "Öffnen Sie {name} jetzt", "Jetzt öffnen", False),
        ("Is that the last bus?", "Ist das der letzte Bus?", "Is that the last bus?", False),
        ("They said: never go with that.", "Sie sagten: Geh nie damit.", "Sie sagten: Geh nie with that.", False),
        ("Heavy storms closed many roads.", "Storms closed the roads.", "Heavy storms shut many roads.", True),
    ],
)
def test_the_facts_must_stand(source, first, text, keeps):
    assert keeps_facts(Example(source), first, text, []) == keeps


def test_a_number_that_a_rule_forbids_may_go():
    assert keeps_facts(Example("2 dogs"), "2 chiens", "Deux chiens", [Advice(avoid=["2"])])


@pytest.mark.parametrize(
    ("first", "text", "advice", "fall", "keeps"),
    [
        ("Le mot de passe est trop court", "Il est trop court", Advice(), SURPRISED, False),
        ("Ja, ich bestelle gern, bitte.", "Ja, ich bestelle gern.", Advice(), AT_EASE, True),
        ("Fahren Sie langsam, wann immer Sie können.", "Fahren Sie langsam.", Advice(), AT_EASE, False),
        ("Lieu inconnu", "Emplacement inconnu", Advice(include=[["emplacement"]]), SURPRISED, True),
        ("Sécurité en cours", "Sécurité de sauvegarde en cours", Advice(include=[["sauvegarde"]]), SURPRISED, False),
        ("Was kann ich Ihnen geben?", "Was kann ich dir geben?", Advice(avoid=["Ihnen"]), SURPRISED, True),
        ("Nimm das Fahrrad.", "Nimm das Velo.", Advice(avoid=["Fahrrad"]), SURPRISED, True),
        ("Nimm das rote Fahrrad.", "Nimm das Velo.", Advice(avoid=["Fahrrad"], spare_words=["Velo"]), SURPRISED, False),
        ("Warte hier.", "Warte bitte hier.", Advice(include_word="bitte".__eq__), SURPRISED, True),
    ],
)
def test_a_content_word_comes_or_goes_only_where_the_model_or_a_rule_allows(first, text, advice, fall, keeps):
    assert keeps_content(first, text, [advice], fall) == keeps


@pytest.mark.parametrize(
    ("text", "fall", "keeps"),
    [
        ("Das Spiel kann bisweilen hart sein.", AT_EASE, True),
        ("Das Spiel kann bisweilen hart sein.", SURPRISED, False),
        ("Das Spiel kann manchmal sehr hart sein.", AT_EASE, True),
        ("Das Spiel kann manchmal hart.", AT_EASE, False),
        ("Das Spiel kann manchmal tough sein.", AT_EASE, False),
    ],
)
def test_another_length_loses_no_word_and_leaves_none_untranslated(text, fall, keeps):
    source, first = "This game can be tough at times.", "Das Spiel kann manchmal hart sein."
    assert only_resizes(source, first, text, fall) == keeps
