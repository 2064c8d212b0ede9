"""Each family's attention in a form that an ONNX graph can hold.

The code in `geistmed.modeling` lays a batch out in Python, by the lengths of its rows. Here the
lengths stay tensors, so that one graph serves every batch. Rows are padded on the right.
"""

from typing import Any

import torch
from onnxscript import FLOAT, INT64, graph, opset18, script
from torch import Tensor
from torch.nn.functional import conv2d

from geistmed.modeling.nystrom import pseudo_inverse

MASKED_SCORE = -1e30  # not minus infinity, which would turn a row of padding into NaN

op: Any = opset18  # the exporter builds its graph in this one, and converts it afterwards
# ONNX tensors of any shape.
Floats: Any = FLOAT[...]  # type: ignore[misc]
Integers: Any = INT64[...]  # type: ignore[misc]


def masked_softmax(scores: Tensor, allowed: Tensor) -> Tensor:
    """Return attention weights. ONNX Runtime adds a mask much faster than it selects by one."""
    return (scores + torch.where(allowed, 0.0, MASKED_SCORE)).softmax(-1)


def attend(query: Tensor, key: Tensor, value: Tensor, allowed: Tensor) -> Tensor:
    """Return the attention's result, (..., queries, dim), for a query that is already scaled."""
    return masked_softmax(query @ key.mT, allowed) @ value


class Layout:
    """A padded batch. Hidden states are (batch, length, hidden), unless a family says otherwise."""

    def __init__(self, config: Any, input_ids: Tensor, attention_mask: Tensor) -> None:
        self.config = config
        self.real = attention_mask > 0  # (batch, length)
        self.lengths = attention_mask.sum(1)  # (batch,)
        self.is_short = self.lengths <= config.full_attention_limit  # (batch,)
        self.positions = torch.arange(input_ids.shape[1])

    @staticmethod
    def prepare(attention: Any) -> None:
        """Compute what follows from a layer's weights alone, so that the graph need not."""

    def embed(self, embeddings: Any, input_ids: Tensor, token_types: Tensor) -> Tensor:
        """Return the hidden states that enter the first layer."""
        return embeddings(embeddings.word_embeddings(input_ids), token_types, self.positions[None])

    def project(self, attention: Any, hidden: Tensor) -> list[Tensor]:
        """Return the scaled query, the key and the value, each (..., heads, dim)."""
        projections = (attention.query, attention.key, attention.value)
        query, key, value = (attention.split_heads(project(hidden)) for project in projections)
        return [query * attention.dim**-0.5, key, value]

    def context(self, attention: Any, hidden: Tensor) -> Tensor:
        """Return the result of one layer's attention, (..., heads, dim)."""
        raise NotImplementedError

    def finish(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return each token's vector, and each row's input to the pooler."""
        return hidden, hidden[:, 0]


class SlidingLayout(Layout):
    """What the two families with a sliding window share."""

    def sliding_window(
        self, query: Tensor, key: Tensor, value: Tensor, reach: int, first_is_global: bool
    ) -> Tensor:
        """Attend to `reach` tokens on each side in a long row, and to all tokens in a short one."""
        length = self.positions.shape[0]
        half_limit = -(-self.config.full_attention_limit // 2)
        block = torch.sym_min(max(reach, half_limit, 1), length)
        starts = torch.arange((length + block - 1) // block)[:, None] * block
        query_positions = starts + torch.arange(block)  # (blocks, block)
        neighbours = starts - block + torch.arange(3 * block)  # (blocks, 3 * block)
        # Token 0 is every block's first key, and never counts as one of the neighbours.
        key_positions = torch.cat([0 * starts, neighbours], 1)  # (blocks, keys)
        is_first = torch.cat([0 * starts, 0 * neighbours + 1], 1) == 0
        exists = is_first | ((key_positions > 0) & (key_positions < self.lengths[:, None, None]))
        distance = (query_positions[:, :, None] - key_positions[:, None]).abs()
        visible = distance <= reach  # (blocks, block, keys)
        if first_is_global:
            visible = visible | is_first[:, None]
        allowed = exists[:, :, None] & (visible | self.is_short[:, None, None, None])

        def in_blocks(tokens: Tensor, positions: Tensor) -> Tensor:
            picked = tokens.index_select(1, positions.clamp(0, length - 1).flatten())
            return picked.unflatten(1, positions.shape).transpose(2, 3)  # (batch, blocks, heads, …)

        context = attend(
            in_blocks(query, query_positions),
            in_blocks(key, key_positions),
            in_blocks(value, key_positions),
            allowed[:, :, None],
        )
        return context.transpose(2, 3).flatten(1, 2).index_select(1, self.positions)


class LongformerLayout(SlidingLayout):
    """A sliding window, with global attention for the first token."""

    @staticmethod
    def prepare(attention: Any) -> None:
        for name in ("key", "value"):
            weight = getattr(attention, name).weight + getattr(attention, f"{name}_global").weight
            by_head = weight.detach().unflatten(0, (attention.heads, attention.dim))
            attention.register_buffer(f"summed_{name}", by_head, persistent=False)

    def context(self, attention: Any, hidden: Tensor) -> Tensor:
        query, key, value = self.project(attention, hidden)
        local = self.sliding_window(query, key, value, attention.window // 2, first_is_global=True)

        # The key and value matrices are applied to the one global token, as in the torch model.
        correction = attention.split_heads(attention.query_global(hidden[:, 0]))
        global_query = query[:, 0] + correction * attention.dim**-0.5  # (batch, heads, dim)
        folded = (global_query[:, :, None] @ attention.summed_key)[:, :, 0]
        mixed = attend(folded, hidden, hidden, self.real[:, None])  # (batch, heads, hidden)
        value_bias = attention.split_heads(attention.value.bias + attention.value_global.bias)
        global_context = (mixed[:, :, None] @ attention.summed_value.mT)[:, :, 0] + value_bias
        is_global = (self.positions == 0) & ~self.is_short[:, None]
        return torch.where(is_global[:, :, None, None], global_context[:, None], local)


class NystromformerLayout(SlidingLayout):
    """A sliding window, plus gated attention through landmarks and the value convolution."""

    def context(self, attention: Any, hidden: Tensor) -> Tensor:
        query, key, value = self.project(attention, hidden)
        local = self.sliding_window(query, key, value, attention.window // 2, first_is_global=False)
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        real = self.real[:, None, None]
        if self.config.num_landmarks:
            context = self._by_landmarks(query, key, value).transpose(1, 2)
        else:
            context = attend(query, key, value, real).transpose(1, 2)
        if attention.gate is not None:
            context = local + attention.gate(context)
        if attention.conv is not None:
            weight = attention.conv.weight
            padding = (weight.shape[2] // 2, 0)
            convolved = conv2d(value * real.mT, weight, padding=padding, groups=attention.heads)
            context = context + convolved.transpose(1, 2)
        return torch.where(self.is_short[:, None, None, None], local, context)

    def _by_landmarks(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        count, lengths = self.config.num_landmarks, self.lengths[:, None].clamp(min=1)
        segment = self.positions * lengths.clamp(max=count) // lengths  # (batch, length)
        in_segment = (segment[:, None] == torch.arange(count)[:, None]) & self.real[:, None]
        members = in_segment.float()[:, None]  # (batch, 1, landmarks, length)
        sizes = members.sum(-1, keepdim=True)
        query_means, key_means = (members @ part / sizes.clamp(min=1) for part in (query, key))
        used = sizes.mT > 0
        among_landmarks = masked_softmax(query_means @ key_means.mT, used) * used.mT
        inverse = pseudo_inverse(among_landmarks, self.config.scale_inverse_per_head)
        summary = attend(query_means, key, value, self.real[:, None, None])
        return attend(query, key_means, inverse @ summary, used)


class FarsightLayout(Layout):
    """Hidden states are (slots, hidden): the windows of all rows, without their padding.

    For attention they are spread over a grid of (batch, windows, width). A short row is one window.
    `geistmed.modeling.overlap` explains slots and homes.
    """

    def __init__(self, config: Any, input_ids: Tensor, attention_mask: Tensor) -> None:
        super().__init__(config, input_ids, attention_mask)
        # The numbers that describe a row are (batch, 1, 1), so that they broadcast over the grid.
        length, overlap = self.lengths[:, None, None], config.window_overlap
        widest = max(config.attention_window, config.full_attention_limit)
        leading, trailing = (ends[:, None, None] for ends in self._repeated_ends(input_ids))
        size = torch.where(self.is_short, widest, config.attention_window)[:, None, None]
        room = size - leading - trailing  # for the text between the repeated ends
        stride, stop = room - overlap, length - trailing
        window_count = ((stop - overlap - leading).clamp(min=1) + stride - 1) // stride
        most_windows = window_count.max().item()
        torch._check(most_windows >= 1)

        # The token that each cell of the grid holds.
        window = torch.arange(most_windows)[:, None]
        column = torch.arange(torch.sym_min(widest, input_ids.shape[1]))
        start = leading + window * stride  # (batch, windows, 1)
        text_end = leading + torch.minimum(room, stop - start)  # a column
        self.filled = (column < text_end + trailing) & (window < window_count)
        token = torch.where(column < text_end, start + column - leading, stop + column - text_end)
        token = torch.where(column < leading, column, token).clamp(min=0)
        token = torch.minimum(token, self.positions.max())

        # The filled cells are the slots.
        row_start = torch.arange(input_ids.shape[0])[:, None, None] * input_ids.shape[1]
        self.cell = self.filled.flatten().nonzero()[:, 0]  # (slots,) into the flattened grid
        self.token = (row_start + token).flatten()[self.cell]  # (slots,) into the flattened batch
        self.column = (0 * token + column).flatten()[self.cell]  # (slots,)
        self.slot = (self.filled.flatten().long().cumsum(0) - 1).clamp(min=0).view_as(token)

        # The slot that is each token's home.
        position, last_window = self.positions[None, None], window_count - 1
        home_window = (position - leading - overlap // 2).clamp(min=0) // stride
        home_window = torch.minimum(home_window, last_window)
        home_column = position - torch.where(position < stop, home_window, last_window) * stride
        home_column = torch.where(position < leading, position, home_column).clamp(min=0)
        home_cell = home_window * column.shape[0] + torch.minimum(home_column, column.max())
        self.home = self.slot.flatten(1).gather(1, home_cell[:, 0])  # (batch, length)
        self.is_home = self.home.flatten()[self.token] == torch.arange(self.token.shape[0])

        # A window's far text is the row's text before its `start`, and from its `end` on.
        self.start, self.end = start, start + room
        self.is_text = ((position >= leading) & (position < stop))[:, None]  # (batch, 1, 1, length)
        excess = (length - config.attention_window).float() / (config.far_tokens or torch.inf)
        self.discount = excess.clamp(min=1).log()[..., None]  # as `config.far_discount`

    def _repeated_ends(self, input_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return for each row what `geistmed.modeling.overlap.repeated_ends` does."""
        lengths, positions, ones = self.lengths, self.positions, torch.ones_like(self.lengths)
        if self.config.sep_token_id is None:
            return ones, ones
        is_inner = (positions > 0) & (positions < lengths[:, None] - 1)
        is_separator = is_inner & (input_ids == self.config.sep_token_id)
        first_separator = torch.where(is_separator, positions, 2**30).amin(1)
        last_separator = torch.where(is_separator, positions, 0).amax(1)
        front, back = last_separator + 1, lengths - first_separator
        is_one_run = last_separator - first_separator + 1 == is_separator.sum(1)
        fits = torch.minimum(front, back) + 1 <= self.config.attention_window // 2
        is_pair = is_one_run & fits & ~self.is_short
        leading = torch.where(is_pair & (front <= back), front, ones)
        trailing = torch.where(is_pair & (front > back), back, ones)
        return leading, trailing

    def embed(self, embeddings: Any, input_ids: Tensor, token_types: Tensor) -> Tensor:
        words = embeddings.word_embeddings(input_ids.flatten()[self.token])
        return embeddings(words, token_types.flatten()[self.token], self.column)

    def context(self, attention: Any, hidden: Tensor) -> Tensor:
        projected = self.project(attention, hidden)
        query, key, value = map(self._to_grid, projected)
        local = self._to_slots(attend(query, key, value, self.filled[:, :, None, None]))
        if attention.far_bias is None:
            return local
        far_heads = torch.tensor(self.config.far_heads[attention.index])
        query, key, value = (part.index_select(1, far_heads) for part in projected)
        far = self._attend_far(query, key, value, attention.far_bias.weight)
        by_head = list(local.unbind(1))
        for index, head in enumerate(self.config.far_heads[attention.index]):
            by_head[head] = torch.where(self.is_home[:, None], far[:, index], by_head[head])
        return torch.stack(by_head, 1)

    def _attend_far(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """Attend to a window and to all homes outside it. Tensors are (slots, far heads, dim)."""
        mask = torch.where(self.filled, 0.0, MASKED_SCORE)[:, :, None, None]
        by_window = [
            *map(self._to_grid, (query, key, value)),
            mask.expand(-1, -1, len(bias), -1, -1),
            self.start[..., None, None],
            self.end[..., None, None],
        ]
        contexts = far_attention(
            *(grid.transpose(0, 1) for grid in by_window),
            key[self.home].transpose(1, 2),
            value[self.home].transpose(1, 2),
            torch.where(self.is_text, bias[:, None, None] - self.discount, MASKED_SCORE),
            self.positions,
        )
        return self._to_slots(contexts.transpose(0, 1))

    def _to_grid(self, slots: Tensor) -> Tensor:
        """Turn (slots, heads, dim) into (batch, windows, heads, width, dim)."""
        return slots[self.slot].transpose(2, 3)

    def _to_slots(self, grid: Tensor) -> Tensor:
        """Turn (batch, windows, heads, width, dim) into (slots, heads, dim)."""
        return grid.transpose(2, 3).flatten(0, 2)[self.cell]

    def finish(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        exists = self.filled[:, :, :1].float()
        first_tokens = hidden[self.slot[:, :, 0]] * exists
        return hidden[self.home], first_tokens.sum(1) / exists.sum(1).clamp(min=1)


@torch.library.custom_op("geistmed::far_attention", mutates_args=())
def far_attention(
    queries: Tensor,  # (windows, batch, heads, width, dim), scaled already
    keys: Tensor,  # (windows, batch, heads, width, dim)
    values: Tensor,  # (windows, batch, heads, width, dim)
    masks: Tensor,  # (windows, batch, heads, 1, width), added to the scores
    starts: Tensor,  # (windows, batch, 1, 1, 1), the first position that a window holds
    ends: Tensor,  # (windows, batch, 1, 1, 1), the first position after it
    far_keys: Tensor,  # (batch, heads, length, dim)
    far_values: Tensor,  # (batch, heads, length, dim)
    far_bias: Tensor,  # (batch, heads, 1, length), added to the scores
    positions: Tensor,  # (length,)
) -> Tensor:
    """Attend, in one softmax, to a window's own keys and to the far keys outside that window.

    The scores of all windows at once would take memory that grows with the square of the length.
    Tracing cannot produce a loop over the windows, so this is one operator, which `far_loop` states
    again for the graph.
    """
    contexts = []
    windows = zip(queries, keys, values, masks, starts, ends, strict=True)
    for query, key, value, mask, start, end in windows:
        far_mask = torch.where((positions < start) | (positions >= end), far_bias, MASKED_SCORE)
        scores = query @ torch.cat([key, far_keys], 2).mT + torch.cat([mask, far_mask], 3)
        contexts.append(scores.softmax(3) @ torch.cat([value, far_values], 2))
    return torch.stack(contexts)


@far_attention.register_fake
def _shape_of_result(queries: Tensor, *others: Tensor) -> Tensor:
    return queries.new_empty(queries.shape)


@script(default_opset=op)
def far_loop(
    queries: Floats,
    keys: Floats,
    values: Floats,
    masks: Floats,
    starts: Integers,
    ends: Integers,
    far_keys: Floats,
    far_values: Floats,
    far_bias: Floats,
    positions: Integers,
) -> Floats:
    """Compute `far_attention` in ONNX's operators."""
    masked = op.Constant(value_float=MASKED_SCORE)

    @graph()
    def one_window(
        query: Floats, key: Floats, value: Floats, mask: Floats, start: Integers, end: Integers
    ) -> Floats:
        far_mask = op.Where((positions < start) | (positions >= end), far_bias, masked)
        all_keys = op.Transpose(op.Concat(key, far_keys, axis=2), perm=[0, 1, 3, 2])
        scores = query @ all_keys + op.Concat(mask, far_mask, axis=3)
        return op.Softmax(scores, axis=3) @ op.Concat(value, far_values, axis=2)

    return op.Scan(queries, keys, values, masks, starts, ends, body=one_window, num_scan_inputs=6)


def neighbours_by_slices(
    image: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> Any:
    """State the `unfold` along the tokens with which a ConvBERT's convolution heads begin.

    The exporter's own form fetches number by number, which takes half of a narrow model's time.
    """
    size, margin, to_the_end = kernel_size[0], padding[0], 2**31
    padded = op.Pad(image, [0, 0, margin, 0] * 2)  # (batch, channels, length + 2 * margin, 1)
    shifted = [op.Slice(padded, [n], [n + 1 - size or to_the_end], [2]) for n in range(size)]
    return op.Reshape(op.Concat(*shifted, axis=2), [0, image.shape[1] * size, -1])


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.geistmed.far_attention.default: far_loop,
    torch.ops.aten.im2col.default: neighbours_by_slices,
}
LAYOUTS: dict[str, type[Layout]] = {
    "geistmed-farsight": FarsightLayout,
    "geistmed-longformer": LongformerLayout,
    "geistmed-nystromformer": NystromformerLayout,
}
