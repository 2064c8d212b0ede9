"""The long families again, in a form that a graph can hold.

`modeling` lays a batch out in Python, by its rows' lengths. Here the lengths stay tensors, so one
graph serves every batch. Rows are padded on the right.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from geistmed.modeling.nystrom import pseudo_inverse

HIDDEN = -1e30  # not minus infinity, of which a row of padding would make NaN


def weights(scores: Tensor, allowed: Tensor) -> Tensor:
    """ONNX Runtime adds a mask several times as fast as it selects by one."""
    return (scores + torch.where(allowed, 0.0, HIDDEN)).softmax(-1)


def attend(query: Tensor, key: Tensor, value: Tensor, allowed: Tensor) -> Tensor:
    """(..., queries, dim), with `query` scaled already."""
    return weights(query @ key.mT, allowed) @ value


class Layout:
    """A padded batch. Hidden states are (batch, length, hidden), unless a family says otherwise."""

    def __init__(self, config: Any, ids: Tensor, mask: Tensor) -> None:
        self.config, self.real, self.lengths = config, mask > 0, mask.sum(1)
        self.place = torch.arange(ids.shape[1])
        self.is_short = self.lengths <= config.full_attention_limit  # (batch,)

    @staticmethod
    def prepare(attention: Any) -> None:
        """Give a layer what follows from its weights alone, so that the graph need not."""

    def embed(self, embeddings: Any, ids: Tensor, types: Tensor) -> Tensor:
        return embeddings(embeddings.word_embeddings(ids), types, self.place[None])

    def project(self, attention: Any, hidden: Tensor) -> list[Tensor]:
        """The scaled query, the key and the value, each (..., heads, dim)."""
        layers = (attention.query, attention.key, attention.value)
        query, key, value = (attention.split_heads(layer(hidden)) for layer in layers)
        return [query * attention.dim**-0.5, key, value]

    def context(self, attention: Any, hidden: Tensor) -> Tensor:
        """(..., heads, dim)"""
        raise NotImplementedError

    def finish(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's vector, and the pooler's input."""
        return hidden, hidden[:, 0]

    def band(self, query: Tensor, key: Tensor, value: Tensor, reach: int, first: bool) -> Tensor:
        """A long row sees `reach` tokens to each side and perhaps its `first`, a short one all."""
        length = self.place.shape[0]
        block = torch.sym_min(max(reach, -(-self.config.full_attention_limit // 2), 1), length)
        starts = torch.arange((length + block - 1) // block)[:, None] * block
        asking = starts + torch.arange(block)  # (blocks, block)
        near = starts - block + torch.arange(3 * block)  # (blocks, 3 * block)
        # Token 0 is a key of its own, and never one of the neighbours.
        seen = torch.cat([0 * starts, near], 1)
        is_first = torch.cat([0 * starts, 0 * near + 1], 1) == 0
        exists = is_first | ((seen > 0) & (seen < self.lengths[:, None, None]))
        close = (asking[:, :, None] - seen[:, None]).abs() <= reach  # (blocks, block, keys)
        close = close | is_first[:, None] if first else close
        allowed = exists[:, :, None] & (close | self.is_short[:, None, None, None])

        def gathered(tokens: Tensor, places: Tensor) -> Tensor:
            rows = tokens.index_select(1, places.clamp(0, length - 1).flatten())
            return rows.unflatten(1, places.shape).transpose(2, 3)  # (batch, blocks, heads, ...)

        inputs = (gathered(query, asking), gathered(key, seen), gathered(value, seen))
        context = attend(*inputs, allowed[:, :, None]).transpose(2, 3)
        return context.flatten(1, 2).index_select(1, self.place)


class Longformer(Layout):
    @staticmethod
    def prepare(attention: Any) -> None:
        for name in ("key", "value"):
            local, more = (getattr(attention, x).weight.detach() for x in (name, f"{name}_global"))
            by_head = (local + more).unflatten(0, (attention.heads, attention.dim))
            attention.register_buffer(f"summed_{name}", by_head, persistent=False)

    def context(self, attention: Any, hidden: Tensor) -> Tensor:
        query, key, value = self.project(attention, hidden)
        local = self.band(query, key, value, attention.window // 2, first=True)
        # The key and value matrices are applied to the one global token, as in `modeling`.
        keys, values = attention.summed_key, attention.summed_value
        bias = attention.split_heads(attention.value.bias + attention.value_global.bias)
        own = attention.split_heads(attention.query_global(hidden[:, 0])) * attention.dim**-0.5
        folded = ((query[:, 0] + own)[:, :, None] @ keys)[:, :, 0]  # (batch, heads, hidden)
        mixed = attend(folded, hidden, hidden, self.real[:, None])
        answer = (mixed[:, :, None] @ values.mT)[:, :, 0] + bias
        is_global = (self.place == 0) & ~self.is_short[:, None]
        return torch.where(is_global[:, :, None, None], answer[:, None], local)


class Nystromformer(Layout):
    def context(self, attention: Any, hidden: Tensor) -> Tensor:
        query, key, value = self.project(attention, hidden)
        local = self.band(query, key, value, attention.window // 2, first=False)
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        real = self.real[:, None, None]
        if self.config.num_landmarks:
            long = self._by_landmarks(query, key, value).transpose(1, 2)
        else:
            long = attend(query, key, value, real).transpose(1, 2)
        if attention.gate is not None:
            long = local + attention.gate(long)
        if attention.conv is not None:
            weight = attention.conv.weight
            around = {"padding": (weight.shape[2] // 2, 0), "groups": attention.heads}
            long = long + conv2d(value * real.mT, weight, **around).transpose(1, 2)
        return torch.where(self.is_short[:, None, None, None], local, long)

    def _by_landmarks(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        count, lengths = self.config.num_landmarks, self.lengths[:, None].clamp(min=1)
        segment = self.place * lengths.clamp(max=count) // lengths  # (batch, length)
        member = ((segment[:, None] == torch.arange(count)[:, None]) & self.real[:, None]).float()
        sizes = member.sum(-1, keepdim=True)[:, None]  # (batch, 1, landmarks, 1)
        queries, keys = (member[:, None] @ x / sizes.clamp(min=1) for x in (query, key))
        used = sizes.mT > 0
        among = weights(queries @ keys.mT, used) * used.mT
        inverse = pseudo_inverse(among, self.config.scale_inverse_per_head)
        summary = attend(queries, key, value, self.real[:, None, None])
        return attend(query, keys, inverse @ summary, used)


class Farsight(Layout):
    """Hidden states are (slots, hidden): the windows of all rows, without their padding."""

    def __init__(self, config: Any, ids: Tensor, mask: Tensor) -> None:
        super().__init__(config, ids, mask)
        length, overlap = self.lengths[:, None, None], config.window_overlap
        widest = max(config.attention_window, config.full_attention_limit)
        first, last = (x[:, None, None] for x in self._repeated_ends(ids))
        room = torch.where(self.is_short, widest, config.attention_window)[:, None, None]
        room, stop = room - first - last, length - last
        stride = room - overlap
        count = ((stop - overlap - first).clamp(min=1) + stride - 1) // stride  # of windows
        most = count.max().item()
        torch._check(most >= 1)

        window, slot = (
            torch.arange(most)[:, None],
            torch.arange(torch.sym_min(widest, ids.shape[1])),
        )
        start = first + window * stride  # (batch, windows, 1)
        body = torch.minimum(room, stop - start)
        self.filled = (slot < first + body + last) & (window < count)  # (batch, windows, slots)
        token = torch.where(slot < first + body, start + slot - first, stop + slot - first - body)
        token = torch.where(slot < first, slot, token).clamp(min=0)
        token = torch.minimum(token, self.place.max())
        rows = torch.arange(ids.shape[0])[:, None, None] * ids.shape[1]
        self.kept = self.filled.flatten().nonzero()[:, 0]  # (slots,) into the rectangle
        self.token = (rows + token).flatten()[self.kept]  # (slots,) into the flattened batch
        self.position = (0 * token + slot).flatten()[self.kept]
        self.slot = (self.filled.flatten().long().cumsum(0) - 1).clamp(min=0).view_as(token)

        place = self.place[None, None]
        own = torch.minimum((place - first - overlap // 2).clamp(min=0) // stride, count - 1)
        at = torch.where(place < stop, place - own * stride, place - (count - 1) * stride)
        at = torch.minimum(torch.where(place < first, place, at).clamp(min=0), slot.max())
        self.home = self.slot.flatten(1).gather(1, (own * slot.shape[0] + at)[:, 0])
        self.is_home = self.home.flatten()[self.token] == torch.arange(self.token.shape[0])
        inside = (place < first) | (place >= stop) | ((place >= start) & (place < start + room))
        self.sees = torch.cat([self.filled, ~inside], -1)[:, :, None]
        excess = (length - config.attention_window).float() / (config.far_tokens or torch.inf)
        self.discount = excess.clamp(min=1).log()[..., None]  # as `config.far_discount`

    def _repeated_ends(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """As `overlap.repeated_ends`, for each row."""
        lengths, place, one = self.lengths, self.place, torch.ones_like(self.lengths)
        if self.config.sep_token_id is None:
            return one, one
        inner = (ids == self.config.sep_token_id) & (place > 0) & (place < lengths[:, None] - 1)
        low, high = torch.where(inner, place, 2**30).amin(1), torch.where(inner, place, 0).amax(1)
        front, back = high + 1, lengths - low
        fits = torch.minimum(front, back) + 1 <= self.config.attention_window // 2
        is_pair = (high - low + 1 == inner.sum(1)) & fits & ~self.is_short
        first = torch.where(is_pair & (front <= back), front, one)
        return first, torch.where(is_pair & (front > back), back, one)

    def embed(self, embeddings: Any, ids: Tensor, types: Tensor) -> Tensor:
        words, types = (x.flatten()[self.token] for x in (ids, types))
        return embeddings(embeddings.word_embeddings(words), types, self.position)

    def context(self, attention: Any, hidden: Tensor) -> Tensor:
        projected = self.project(attention, hidden)
        query, key, value = (x[self.slot].transpose(2, 3) for x in projected)
        local = attend(query, key, value, self.filled[:, :, None, None])
        local = local.transpose(2, 3).flatten(0, 2)[self.kept]  # (slots, heads, dim)
        if attention.far_bias is None:
            return local
        heads, far = list(local.unbind(1)), self.config.far_heads[attention.index]
        # One by one, for memory.
        for head, bias in zip(far, attention.far_bias.weight, strict=True):
            asking, keys, values = (x[:, :, head] for x in (query, key, value))
            far_keys, far_values = (x[:, head][self.home][:, None] for x in projected[1:])
            far_scores = asking @ far_keys.mT + (bias - self.discount)
            scores = torch.cat([asking @ keys.mT, far_scores], -1)
            near, away = weights(scores, self.sees).split([keys.shape[2], far_keys.shape[2]], -1)
            seen = (near @ values + away @ far_values).flatten(0, 2)[self.kept]
            heads[head] = torch.where(self.is_home[:, None], seen, heads[head])
        return torch.stack(heads, 1)

    def finish(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        exists = self.filled[:, :, :1].float()
        firsts = hidden[self.slot[:, :, 0]] * exists
        return hidden[self.home], firsts.sum(1) / exists.sum(1).clamp(min=1)


LAYOUTS = {
    "geistmed-farsight": Farsight,
    "geistmed-longformer": Longformer,
    "geistmed-nystromformer": Nystromformer,
}
