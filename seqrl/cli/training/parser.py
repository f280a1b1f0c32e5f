"""LightningCLI, made to read options as seqrl's other commands do."""

from typing import cast

from jsonargparse import Namespace
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.cli import ArgsType, LightningArgumentParser, LightningCLI

from seqrl.cli.parser_errors import flags
from seqrl.data.readers.option_values import PARSER_MODE, reading_configs, reword_help
from seqrl.errors import require

HELPS = {  # Lightning's own tell of values that seqrl does not take
    "seed_everything": "Seeds the order of the data, dropout and the samples.",
    "ckpt_path": "A checkpoint to resume or to score: best, last or a file. For fit, auto is last if there is one. "
    "The other commands take the best of the config's run, unless a flag names a model.",
}


class StrictCLI(LightningCLI):
    """Runs the command that `words` begin with. A bad option raises an error, and none may be abbreviated."""

    def __init__(self, module: type[LightningModule], data: type[LightningDataModule], words: list[str]) -> None:
        self._words = words
        strict = {"exit_on_error": False, "allow_abbrev": False, "parser_mode": PARSER_MODE}
        subcommands = {name: dict(strict, description=self.__doc__) for name in self.subcommands()}
        super().__init__(
            module,
            data,
            save_config_callback=None,
            seed_everything_default=1,
            parser_kwargs={"prog": "seqrl", **strict, **subcommands},
            args=words,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one that runs, since a command's options take a while to build."""
        # Without these the commands take the same options, so that one config serves them all.
        name, fixed = self._words[0], {"weights_only", "verbose", "return_predictions"}
        return {name: LightningCLI.subcommands()[name] | fixed}

    @property
    def options(self) -> Namespace:
        return cast(Namespace, self.config[self._words[0]])

    @property
    def built(self) -> Namespace:
        """The options, with an object for each class."""
        return cast(Namespace, self.config_init[self._words[0]])

    def given(self, *names: str) -> list[str]:
        """The values that the command line itself has for these flags."""
        return [value for flag, value in flags(self._words) if flag in names]

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        for flag, value in flags(self._words):
            require(not value.startswith("#"), f"{flag}: {value!r} would be a comment. Quote it in a config file")
        reword_help(parser, HELPS)
        with reading_configs() as self.option_files:  # the configs, and files that stand for an option's value
            self.config = parser.parse_args(self._words)
        seed = self.options.seed_everything
        require(0 <= seed < 2**32, f"seed_everything must be at least 0 and below 2**32, not {seed}")

    def _parse_ckpt_path(self) -> None:
        """Lightning would let settings in a checkpoint override the command line."""
