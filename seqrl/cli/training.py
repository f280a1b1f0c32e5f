"""`fit`, `validate`, `test` and `predict`."""

from seqrl.api.fit import job_for
from seqrl.api.messages import flags
from seqrl.errors import MissedRate, require


def run(words: list[str]) -> None:
    for flag, value in flags(words):
        require(not value.startswith("#"), f"{flag}: {value!r} would be a comment. Quote it in a config file")
    result = job_for(words[0], words[1:], config={}, keywords={}, tables={}).run()
    if result is not None and not result.met:
        raise MissedRate("; ".join(result.missed))
