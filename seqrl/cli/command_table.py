"""The commands. This file imports nothing, so that listing them takes no time."""

TRAINING = "seqrl.cli.training.tasks:run"

# The function that runs each command, given all the words of the command line, and its summary.
COMMANDS = {
    "init": ("seqrl.cli.commands.init:run", "Write a config and sample data into a folder."),
    "fit": (TRAINING, "Train a translator or an evaluator."),
    "validate": (TRAINING, "Score a model on the validation data."),
    "test": (TRAINING, "Score a model on the test data."),
    "predict": (TRAINING, "Translate a corpus with a run's config."),
    "translate": ("seqrl.cli.translate.command:run", "Translate text, line by line."),
    "check": ("seqrl.cli.commands.check:run", "Check a model or a file of outputs against requirements."),
    "score": (
        "seqrl.cli.commands.rewards:run_score",
        "Score translations with an evaluator or any reward, line by line.",
    ),
    "audit": (
        "seqrl.cli.commands.rewards:run_audit",
        "Count how often a reward puts bad outputs level with the reference.",
    ),
    "compare": ("seqrl.cli.commands.compare:run", "Compare runs or files of outputs, with paired significance."),
    "sweep": ("seqrl.cli.sweep.command:run", "Train a config's variants and seeds, beside fine-tuning for as long."),
    "report": ("seqrl.cli.commands.report:run", "Write a page about a run, or about several side by side."),
    "export": ("seqrl.cli.commands.export:run", "Turn a checkpoint into a Hugging Face folder."),
    "doctor": ("seqrl.cli.commands.doctor:run", "Check and time seqrl against transformers, on this machine."),
}
