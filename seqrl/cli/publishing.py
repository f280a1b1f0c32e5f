"""Says what a model's folder holds of its user's, who may be about to publish it."""

import json
from pathlib import Path

from seqrl.hf.loading import SAVED_SETTINGS
from seqrl.requirements.files import REMEMBERED
from seqrl.rewards.guards.terms import SAVED_TERMS

OWN_SETTINGS = {
    "prompt": "the prompt",
    "system_prompt": "the system prompt",
    "prompt_glossary": "the terms of prompt_glossary",
    "protect_terms": "the protected terms",
    "protect_pattern": "the protected pattern",
}


def holdings(folder: Path) -> str:
    """Whole lines, or nothing. It goes by the files, since an earlier release may have written them."""
    held = {REMEMBERED: "the requirements"} if (folder / REMEMBERED).is_file() else {}
    for path in sorted(folder.glob("requirement-*")):
        is_terms = path.name.endswith(SAVED_TERMS)
        held[path.name] = "a glossary's terms, and nothing else of it" if is_terms else "a whole copy of a guard's file"
    for path in sorted(folder.rglob("config.json")):
        settings = json.loads(path.read_bytes()).get(SAVED_SETTINGS, {})
        if names := [name for name in OWN_SETTINGS if settings.get(name)]:
            held[path.relative_to(folder).as_posix()] = ", ".join(OWN_SETTINGS[name] for name in names)
    lines = [f"  {name}: {content}\n" for name, content in held.items()]
    return "".join(["Whoever gets that folder also gets:\n", *lines]) if lines else ""
