"""The PyTorch side of `step.py`: ssjax's models and methods, as one would write them there."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

PAD, START, END = 0, 1, 2
torch.backends.cuda.matmul.allow_tf32 = True  # As JAX does by default.


def on_device(model: nn.Module, array: np.ndarray) -> Tensor:
    """`torch.set_default_device` would be shorter, but it slows every call of PyTorch."""
    return torch.as_tensor(array).to(next(model.parameters()).device, non_blocking=True)


class Captioner(nn.Module):
    """What both decoders share. `weights` are ssjax's parameters, by name."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.given = weights
        vocabulary, self.width = weights["embed/embedding"].shape
        self.table = nn.Parameter(self.array("embed/embedding"))
        self.readout = nn.Linear(self.width, vocabulary)
        self.readout.weight.data = self.array("unembed/embedding")
        # The padding and start tokens get no mass, at no cost in a step.
        self.readout.bias.data = self.array("bias").index_fill(0, torch.tensor([PAD, START]), -1e9)
        self.summarise = self.linear("encoder/summarise")

    def array(self, name: str) -> Tensor:
        return torch.tensor(np.asarray(self.given[name]))

    def linear(self, name: str) -> nn.Linear:
        kernel = self.array(f"{name}/kernel")
        layer = nn.Linear(len(kernel), kernel.shape[1], bias=f"{name}/bias" in self.given)
        layer.weight.data = kernel.T.contiguous()
        if layer.bias is not None:
            layer.bias.data = self.array(f"{name}/bias")
        return layer

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        vectors = F.layer_norm(features.float(), features.shape[-1:])
        return self.summarise(torch.cat([vectors[:, 0], vectors.mean(1)], 1)), vectors

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.table) * self.width**0.5


def shifted(reference: Tensor) -> Tensor:
    return F.pad(reference[:, :-1], (1, 0), value=START)


def trimmed(reference: Tensor) -> Tensor:
    return reference[:, : int((reference != PAD).sum(1).max())]


def draw(logits: Tensor) -> Tensor:
    return torch.multinomial(logits.detach().softmax(-1), 1)[:, 0]


class Recurrent(Captioner):
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__(weights)
        self.fused = nn.LSTM(self.width, self.width, batch_first=True)
        self.fused.weight_ih_l0.data = self.array("network/layers/0/input/kernel").T.contiguous()
        self.fused.weight_hh_l0.data = self.array(
            "network/layers/0/recurrent/kernel"
        ).T.contiguous()
        self.fused.bias_ih_l0.data = self.array("network/layers/0/input/bias")
        self.fused.bias_hh_l0.data = torch.tensor([0.0, 1, 0, 0]).repeat_interleave(self.width)
        self.cell = nn.LSTMCell(self.width, self.width)
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
            setattr(self.cell, name, getattr(self.fused, f"{name}_l0"))

    def teacher_forcing(self, features: Tensor, reference: Tensor, *, pack: bool = False) -> Tensor:
        """A fused LSTM and a packed readout. With `pack`, the LSTM skips padding too."""
        reference, summary = trimmed(reference), self.encode(features)[0][:, None]
        real, inputs = reference != PAD, self.embed(shifted(reference)) + summary
        if pack:
            packed = nn.utils.rnn.pack_padded_sequence(inputs, real.sum(1).cpu(), True, False)
            hidden = nn.utils.rnn.pad_packed_sequence(self.fused(packed)[0], True)[0]
        else:
            hidden = self.fused(inputs)[0]
        return F.cross_entropy(self.readout((hidden + summary)[real]), reference[real])

    def coin_flip(self, features: Tensor, reference: Tensor, epsilon: float) -> Tensor:
        def choose(token: Tensor, logits: Tensor) -> Tensor:
            swap = torch.rand(len(token), device=token.device) >= epsilon
            if token.is_cuda:  # Drawing for every row costs less than waiting for the coins.
                return self.embed(torch.where(swap, draw(logits), token))
            token = token.clone()
            if swap.any():
                token[swap] = draw(logits[swap])
            return self.embed(token)

        return self._loop(features, reference, choose)

    def soft_mix(self, features: Tensor, reference: Tensor, epsilon: float) -> Tensor:
        def blend(token: Tensor, logits: Tensor) -> Tensor:
            expected = logits.softmax(-1) @ self.table * self.width**0.5
            return epsilon * self.embed(token) + (1 - epsilon) * expected

        return self._loop(features, reference, blend)

    def _loop(self, features: Tensor, reference: Tensor, feed: Callable) -> Tensor:
        reference, summary = trimmed(reference), self.encode(features)[0]
        inputs, state = self.embed(torch.full_like(reference[:, 0], START)), None
        outputs: list[Tensor] = []
        for position in range(reference.shape[1]):
            if position:
                inputs = feed(reference[:, position - 1], outputs[-1])
            state = self.cell(inputs + summary, state)
            outputs.append(self.readout(state[0] + summary))
        return F.cross_entropy(torch.cat(outputs), reference.T.flatten(), ignore_index=PAD)

    @torch.inference_mode()
    def beam_search(self, features: Tensor, beams: int, length: int) -> Tensor:
        """Batched over items and beams. It stops when each item's best hypothesis has ended."""
        items, summary = len(features), self.encode(features)[0].repeat_interleave(beams, 0)
        stay = summary.new_tensor([0] + [-torch.inf] * (beams - 1))
        scores, firsts = stay.repeat(items, 1), beams * torch.arange(items, device=stay.device)
        tokens, state = firsts.new_full((items * beams, 1), START), None
        ended = tokens[:, 0] == END
        for _ in range(length):
            state = self.cell(self.embed(tokens[:, -1]) + summary, state)
            gains, words = self.readout(state[0] + summary).log_softmax(-1).topk(beams)
            gains, words = stay.where(ended[:, None], gains), words.masked_fill(ended[:, None], PAD)
            scores, best = (scores.view(-1, 1) + gains).view(items, -1).topk(beams)
            parents = (best // beams + firsts[:, None]).flatten()
            last = words.view(items, -1).gather(1, best).view(-1, 1)
            tokens, ended = (
                torch.cat([tokens[parents], last], 1),
                ended[parents] | (last[:, 0] == END),
            )
            state = (state[0][parents], state[1][parents])
            if ended[::beams].all():
                break
        return F.pad(tokens[::beams, 1:], (0, length + 1 - tokens.shape[1]))


class Transformer(Captioner):
    def __init__(self, weights: Mapping[str, np.ndarray], layers: int, heads: int) -> None:
        super().__init__(weights)
        self.project = self.linear("encoder/places/project")
        self.places = nn.Parameter(self.array("encoder/places/place/embedding"))
        layer = nn.TransformerDecoderLayer(
            self.width,
            heads,
            4 * self.width,
            0.0,
            layer_norm_eps=1e-6,
            batch_first=True,
            norm_first=True,
        )
        self.decoder = nn.TransformerDecoder(layer, layers, nn.LayerNorm(self.width, eps=1e-6))
        # Layer norms and biases start at one and zero on both sides.
        for index, block in enumerate(self.decoder.layers):
            name = f"network/blocks/{index}"
            block.linear1, block.linear2 = (
                self.linear(f"{name}/expand"),
                self.linear(f"{name}/contract"),
            )
            for ours, theirs in (("past", block.self_attn), ("source", block.multihead_attn)):
                kernels = [
                    self.array(f"{name}/{ours}/{x}/kernel").T for x in ("query", "key", "value")
                ]
                theirs.in_proj_weight.data = torch.cat(kernels)
                theirs.out_proj = self.linear(f"{name}/{ours}/output")

    def two_passes(self, features: Tensor, reference: Tensor, epsilon: float) -> Tensor:
        """The first pass has no gradient, and reads out only where a coin asks for the model."""
        reference, (summary, vectors) = trimmed(reference), self.encode(features)
        real, memory = reference != PAD, self.project(vectors) + self.places
        length, device = reference.shape[1], reference.device
        places, units = torch.arange(length, device=device), torch.arange(self.width, device=device)
        angles = places[:, None] / 1000 ** (2 * (units // 2) / self.width)
        offset = summary[:, None] + 2**0.5 * torch.sin(angles + units % 2 * torch.pi / 2)
        causal = nn.Transformer.generate_square_subsequent_mask(length, device)

        def run(tokens: Tensor) -> Tensor:
            inputs = self.embed(shifted(tokens)) + offset
            return self.decoder(inputs, memory, tgt_mask=causal, tgt_is_causal=True)

        swap = (torch.rand(reference.shape, device=device) >= epsilon) & (reference > END)
        with torch.no_grad():
            fed = reference.masked_scatter(swap, draw(self.readout(run(reference)[swap])))
        return F.cross_entropy(self.readout(run(fed)[real]), reference[real])


def stepper(model: nn.Module, loss: Callable[[Tensor, Tensor], Tensor]) -> Callable:
    """A whole update, from NumPy arrays: the loss, its gradient, clipping and fused AdamW."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, (0.9, 0.99), fused=True)

    def step(features: np.ndarray, reference: np.ndarray) -> Tensor:
        optimizer.zero_grad()
        value = loss(on_device(model, features), on_device(model, reference).long())
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return value.detach()

    return step
