"""How often each guard fires on human translations, where it should not. Needs the language extra."""

import argparse

from seqrl.data import read_corpus
from seqrl.rewards import CopiedSource, LengthRatio, Markup, Numbers, Placeholders, Repetition, WrongLanguage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "references", "language"):
        parser.add_argument(name)
    options = parser.parse_args()
    examples = [example for example in read_corpus(options.source, options.references) if example.references]
    guards = [LengthRatio(), Repetition(), CopiedSource(), Numbers(), Placeholders(), Markup()]
    for guard in [*guards, WrongLanguage(options.language)]:
        alarms = sum(guard.fires(example, example.references[0]) for example in examples)
        print(f"{guard.name}: {alarms / len(examples):.1%}")


if __name__ == "__main__":
    main()
