from pathlib import Path

import pytest

CHECK = "check --requirements rules.yaml --source val.en --hypotheses val.de"


@pytest.mark.parametrize(
    ("guard", "said"),
    [
        ("Ommissions", "there is no class 'Ommissions'. Did you mean Omissions?"),
        ("{class_path: forbidden_terms, init_args: {terms: [a]}}", "Did you mean ForbiddenTerms?"),
        ("Zzz", "there is no class 'Zzz'"),
    ],
)
def test_a_mistyped_guard_gets_the_nearest_name(refusal, fit, guard, said):
    Path("rules.yaml").write_text(f"- {{rate: 1, guard: {guard}}}")
    assert refusal(CHECK).endswith(said)
    assert refusal(f"{fit} --model.objective.requirements rules.yaml").endswith(said)


def test_so_does_any_other_class(refusal, fit):
    assert refusal(f"{fit} --model.objective.criterion SelfCritic").endswith("Did you mean SelfCritical?")
    assert refusal(f"{fit} --model.objective.rewards+=chrf").endswith("Did you mean ChrF?")
