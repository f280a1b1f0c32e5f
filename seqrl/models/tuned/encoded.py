"""An encoder-decoder reads a batch's sources once, and continues them in a search or by teacher forcing."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seqrl.core.encoded import Chunk, Encoded, Prefixes, Stepper, Tempered
from seqrl.core.vocabulary import Vocabulary
from seqrl.models.tuned.attention import Memory, Packing, bias_hiding, causal_attention, full_attention
from seqrl.models.tuned.families import network_of
from seqrl.models.tuned.network import Dropout, Network
from seqrl.models.tuned.steppers import SHORT_SOURCE, CompactStepper, FixedStepper, Prediction, Snapshot, store
from seqrl.models.tuned.workspace import Workspace
from seqrl.nn.linear import Linears, compute_dtype
from seqrl.records import Batch


class Tuned(Encoded):
    """A reading by seqrl's own implementation of an architecture, and not by the model's forward pass."""


def stepper_for(model: Snapshot, rows_per_source: int, prompt: Tensor) -> Stepper:
    return (CompactStepper if prompt.is_cpu else FixedStepper)(model, rows_per_source)


class Decoder(Tuned):
    """A network's decoder over a memory. It offers its hidden states and its head apart."""

    def __init__(self, network: Network, memory: Memory, batch: Batch, vocabulary: Vocabulary) -> None:
        self.network, self.memory, self.batch, self.vocabulary = network, memory, batch, vocabulary

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        prompt = self.batch.prompt
        stepper = stepper_for(_Snapshot(self.network, self.memory, attention), rows_per_source, prompt)
        for tokens in prompt[:, :-1].T:
            stepper.advance(tokens, torch.arange(len(prompt), device=prompt.device))
        return stepper if temperatures is None else Tempered(stepper, temperatures)

    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        return self.head(self.states(prefixes), prefixes, temperatures)

    def states(self, prefixes: Prefixes) -> Tensor:
        """[N, width] from which each prefix's next token is predicted."""
        prompt, decoder = self.batch.prompt, self.network.decoder
        inputs = prefixes.decoder_inputs(prompt)  # [B, K, L]
        # A row for each prefix, and for each token of a prompt.
        rows = prefixes.behind(prompt[:, 1:])
        by_source = Packing.by_group(rows.sources(slice(None)), len(prompt))
        positions = rows.locate(slice(None))[1]
        states = decoder(
            inputs.flatten()[rows.positions],
            positions,
            causal_attention(decoder, rows, self.memory.bias.dtype),
            self.memory.attention(decoder, by_source, positions),
        )
        if rows is prefixes:
            return states
        return states.index_select(0, rows.index[..., prompt.size(1) - 1 :].flatten()[prefixes.positions])

    def head(self, states: Tensor, prefixes: Prefixes, temperatures: Tensor | None) -> Callable[[Chunk], Tensor]:
        """As `force`, given the prefixes' states."""
        return lambda chunk: self._logits(
            states[chunk], None if temperatures is None else temperatures[prefixes.sources(chunk)]
        )

    def _logits(self, states: Tensor, temperatures: Tensor | None) -> Tensor:
        head = self.network.head
        if temperatures is None:
            return head(states)[0]
        # Dividing what goes into the head spares the backward pass a copy of the logits.
        scales, [bias] = 1 / temperatures[:, None], head.biases
        [logits] = Linears(head.weights, [None])(states * scales)
        return logits if bias is None else logits.float().addcmul_(scales, bias)


class TunedEncoded(Decoder):
    def __init__(
        self, model: nn.Module, batch: Batch, vocabulary: Vocabulary, dropout: bool, recompute: bool = False
    ) -> None:
        network = network_of(model).for_pass(dropout, recompute and torch.is_grad_enabled())
        super().__init__(network, Sources.read(network, batch).memory(network), batch, vocabulary)


@dataclass
class Sources:
    """An encoder's output, which any number of decoders may attend to."""

    states: Tensor  # [N, width]
    packing: Packing
    bias: Tensor  # as in `Memory`
    opens: Tensor | None = None

    @classmethod
    def read(cls, network: Network, batch: Batch) -> "Sources":
        encoder, dtype = network.encoder, compute_dtype(network.head.weights[0])
        inputs, mask = network.read(batch)
        packing = Packing.into(mask.flatten().nonzero()[:, 0], *mask.shape)
        bias = among_sources = bias_hiding(~mask[:, None, None], dtype)
        opens = None
        if batch.wait_k is not None:  # a source token sees those that have been read when it is
            steps = batch.wait_k.first_steps(mask.size(1))[:, None, None]
            among_sources = bias + bias_hiding(steps > steps.mT, dtype)
            opens = steps + (steps > 0) * (batch.prompt.size(1) - 1)
        positions = packing.cells % mask.size(1)
        states = encoder(packing.pack(inputs), positions, full_attention(encoder, packing, among_sources), None)
        return cls(states, packing, bias, opens)

    def memory(self, network: Network) -> Memory:
        layers = [
            [network.decoder.split_heads(self.packing.pad(part)).contiguous() for part in project(self.states)]
            for project in network.memory
        ]
        return Memory([(keys, values) for keys, values in layers], self.bias, self.opens)


class _Snapshot(Snapshot):
    def __init__(self, network: Network, memory: Memory, attention: bool) -> None:
        self._decoder, self._head = network.decoder, network.head.snapshot()
        self._memory = memory.float() if memory.bias.is_cpu else memory  # where single tokens attend slower in bf16
        self.owner, self.sources, self.gives_attention = network.owner, len(memory), attention
        self.has_dropout = network.decoder.dropout != Dropout()

    def move_into(self, space: Workspace) -> None:
        self._decoder = self._decoder.snapshot(space.hold)
        self._round_sources(space, self._memory.bias.device)
        # Attention that is handed out must be as long as the source.
        self._memory = self._memory.held(space, None if self.gives_attention else SHORT_SOURCE)

    def new_cache(self, rows: int, capacity: int, space: Workspace) -> Tensor:
        decoder, like = self._decoder, self._memory.bias
        by_distance = like.new_zeros(1, 1, 1, capacity)
        if decoder.position_bias is not None and capacity:
            by_distance = decoder.position_bias(capacity, 1).mT.to(like.dtype).contiguous()
        self._bias_by_distance = space.hold(by_distance.detach())
        return space.empty(like, (len(self._memory.layers), 2, rows, capacity, decoder.heads * decoder.head_size))

    def keep(self, sources: Tensor) -> None:
        self._memory, self.sources = self._memory.select(sources), len(sources)

    def states(self, tokens: Tensor, by_source: Packing, cache: Tensor, position: Tensor) -> Prediction:
        decoder, distances = self._decoder, position - torch.arange(cache.size(-2), device=cache.device)
        bias = self._bias_by_distance.index_select(-1, distances.clamp(min=0)) + bias_hiding(distances < 0, cache.dtype)
        layers, past = cache.unbind(), decoder.split_heads(cache.flatten(0, 1)).unbind()

        def attend_self(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            store(layers[layer], position, keys, values)
            return decoder.attend(queries[:, None], past[2 * layer], past[2 * layer + 1], bias)[:, 0]

        positions = position.expand_as(tokens)
        weights: list[Tensor] = []
        attend_source = self._memory.attention(decoder, by_source, positions, weights if self.gives_attention else None)
        return Prediction(decoder(tokens, positions, attend_self, attend_source), *weights)

    def logits(self, states: Tensor) -> Tensor:
        return self._head(states)[0]
