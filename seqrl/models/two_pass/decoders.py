"""The two decoders over one reading of a batch."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrl.core.prefix_tree import Prefixes
from seqrl.core.vocabulary import Vocabulary
from seqrl.models.tuned.attention import Memory, Packing, bias_hiding
from seqrl.models.tuned.encoded import Decoder, Sources
from seqrl.models.tuned.network import Attend, Network, Stack
from seqrl.models.tuned.workspace import Workspace
from seqrl.nn.linear import Linears
from seqrl.records import Batch, Sequences
from seqrl.search.policy import Policy, WithPolicy


class DraftAttention(nn.Module):
    """Each layer's keys and values for a draft. They start at zero, which leaves the pretrained decoder as it is."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        shape = network.decoder.heads * network.decoder.head_size, network.head.weights[0].size(1)
        self.key_weights = nn.ParameterList(torch.zeros(shape) for _ in network.memory)
        self.value_weights = nn.ParameterList(torch.zeros(shape) for _ in network.memory)

    def projections(self) -> list[Linears]:
        return [Linears(list(pair), [None, None]) for pair in zip(self.key_weights, self.value_weights, strict=True)]


@dataclass(kw_only=True)
class TwoMemories(Memory):
    """Each layer's queries attend to the source and to the draft apart, and the two results are added."""

    draft: Memory

    def attention(
        self, decoder: Stack, by_source: Packing, positions: Tensor, weights: list[Tensor] | None = None
    ) -> Attend:
        to_source = super().attention(decoder, by_source, positions, weights)
        to_draft = self.draft.attention(decoder, by_source, positions)
        return lambda layer, queries: to_source(layer, queries) + to_draft(layer, queries)

    def select(self, sources: Tensor) -> Memory:
        return TwoMemories(**vars(super().select(sources)), draft=self.draft.select(sources))

    def held(self, space: Workspace, least_length: int | None) -> Memory:
        return TwoMemories(**vars(super().held(space, least_length)), draft=self.draft.held(space, least_length))

    def float(self) -> Memory:
        return TwoMemories(**vars(super().float()), draft=self.draft.float())


class FirstPass(Decoder, WithPolicy):
    def __init__(
        self,
        first: Network,
        second: Network,
        attention: DraftAttention,
        batch: Batch,
        vocabulary: Vocabulary,
        policy: type[Policy],
    ) -> None:
        self._sources, self._second, self._attention = Sources.read(second, batch), second, attention
        super().__init__(first, self._sources.memory(first), batch, vocabulary)
        self.policy = policy

    def second_pass(self, drafts: Prefixes, states: Tensor) -> Decoder:
        """B * K sources, one for each draft [B, K, T], given the `states` [N, width] of its prefixes."""
        count, index, network = drafts.index.size(1), drafts.index.flatten(0, 1), self._second
        # A missing draft shows any one state, because attention to nothing is NaN.
        mask = Sequences(index, drafts.targets.lengths.flatten().clamp(min=1)).mask
        bias = bias_hiding(~mask[:, None, None], self.memory.bias.dtype)
        # The families' last states differ a hundredfold in size.
        read = Sources(F.rms_norm(states, states.shape[-1:]), Packing(drafts.positions, index), bias)
        draft = read.memory(replace(network, memory=self._attention.projections()))
        owners = torch.arange(len(index), device=index.device) // count
        memory = TwoMemories(**vars(self._sources.memory(network).select(owners)), draft=draft)
        return Decoder(network, memory, replace(self.batch, prompt=self.batch.prompt[owners]), self.vocabulary)
