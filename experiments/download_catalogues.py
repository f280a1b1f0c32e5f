"""Takes the catalogues of some programs from their Debian packages, as PO files in data/software/ or data/software-fr/.

It needs apt-get and dpkg-deb, installs nothing, and gets the versions of your system. The figures are from Debian 12.
Each catalogue is the work of its program's translators, under that program's licence.
"""

import argparse
import io
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from babel.messages.mofile import read_mo
from babel.messages.pofile import write_po

from seqrl.protect.spans import find_spans
from seqrl.records import Example
from seqrl.rewards import Placeholders

# Each program's package, by split.
PROGRAMS = {
    "train": {"pidgin": "pidgin-data", "geany": "geany-common", "synaptic": "synaptic", "tar": "tar"},
    "val": {"meld": "meld", "eog": "eog", "grep": "grep"},
    "test": {
        **{"nautilus": "nautilus-data", "gedit": "gedit-common", "evince": "evince-common"},
        **{"gparted": "gparted-common", "file-roller": "file-roller", "wget": "wget"},
        **{"findutils": "findutils", "transmission-gtk": "transmission-gtk"},
    },
}


def compiled(program: str, package: str, language: str) -> bytes:
    with TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        [file] = Path(folder).iterdir()
        content = subprocess.run(["dpkg-deb", "--fsys-tarfile", file], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return archive.extractfile(f"./usr/share/locale/{language}/LC_MESSAGES/{program}.mo").read()


def as_po(content: bytes) -> bytes:
    """A compiled catalogue has lost its flags. An entry is c-format if its translation keeps its printf arguments."""
    catalogue, file = read_mo(io.BytesIO(content)), io.BytesIO()
    for entry in catalogue:
        source, target = (text if isinstance(text, str) else text[-1] for text in (entry.id, entry.string))
        has_arguments = any(span.kind == "printf" for span in find_spans(source)) and "%(" not in source
        entry.flags = {"c-format"} if has_arguments and not Placeholders().fires(Example(source), target) else set()
    write_po(file, catalogue)
    return file.getvalue()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--language", choices=["de", "fr"], default="de")
    options = parser.parse_args()
    root = options.data / {"de": "software", "fr": "software-fr"}[options.language]
    for split, programs in PROGRAMS.items():
        for program, package in programs.items():
            if not (path := root / split / f"{program}.po").exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(as_po(compiled(program, package, options.language)))
            print(path)
