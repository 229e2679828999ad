"""Find operators on different branches of a graph that touch the same bytes, if either writes them."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from tests.rehearsal import observer


class Access(NamedTuple):
    node: int  # The last that the operator has added to the graph.
    line: str
    reads: list[range]
    writes: list[range]


_accesses = defaultdict(lambda: defaultdict(list))  # By capture and stream, in order.


def note(capture, stream, operator, args, kwargs, result):
    """Call this once an operator has been captured."""
    parameters = operator._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    written = [given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
    mock = observer.mock()
    new = Access(mock.rehearsal_last_node(stream), observer.line(), extents(given), extents([written, result]))
    for other_stream, earlier in _accesses[capture].items():
        for old in reversed(earlier):
            if other_stream == stream or mock.rehearsal_follows(stream, old.node):
                break
            if meet(new.writes, old.reads + old.writes) or meet(new.reads, old.writes):
                observer.find(f"{operator} races with another branch's {old.line}")
    _accesses[capture][stream].append(new)


def extents(tree):
    """Return the addresses from each tensor's first byte to its last."""
    tensors = [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor) and each.is_cuda and each.numel()]
    spans = (1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True)) for x in tensors)
    return [range(x.data_ptr(), x.data_ptr() + span * x.itemsize) for x, span in zip(tensors, spans, strict=True)]


def meet(first, second):
    return any(a.start < b.stop and b.start < a.stop for a in first for b in second)
