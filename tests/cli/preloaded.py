"""What the server of processes.py imports once, for all that fork from it."""

import gc
from importlib import import_module

gc.disable()
for name in (
    "tests.cli.processes",
    "seqrl.api.fit",
    "transformers.models.t5.modeling_t5",
    "transformers.models.t5.tokenization_t5",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
):
    import_module(name)
gc.freeze()  # or each process would copy every page when it collects
gc.enable()
