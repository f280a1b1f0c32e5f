"""`export`, which turns a checkpoint into a Hugging Face folder."""

from pathlib import Path

from seqrl.cli.parsing import new_parser, parse
from seqrl.cli.publishing import holdings
from seqrl.errors import require
from seqrl.hf.saving import export
from seqrl.requirements.files import strip_glossaries
from seqrl.runs.atomic import replacing
from seqrl.runs.checkpoint import read_checkpoint


def run(words: list[str]) -> None:
    parser = new_parser("export")
    parser.add_argument("checkpoint", type=str, help="A .ckpt file, such as RUN/checkpoints/last.ckpt.")
    parser.add_argument("--output", type=str, required=True, help="A new or empty folder.")
    options = parse(parser, words)
    path, folder = Path(options.checkpoint), Path(options.output).resolve()
    require(path.is_file(), f"there is no file {path}. A run keeps its checkpoints in RUN/checkpoints")
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()) and folder != Path.cwd())
    require(is_free, f"output: {options.output} is in use. Name a new folder")
    checkpoint = read_checkpoint(path)
    require(checkpoint["export"] is not None, f"{path} does not hold one Hugging Face model, so it cannot be exported")
    with replacing(folder) as new:
        export(checkpoint["export"], checkpoint["state_dict"], new)
        strip_glossaries(new)
    print(f"The model of step {checkpoint['global_step']} is in {options.output}")
    print(holdings(folder), end="")
