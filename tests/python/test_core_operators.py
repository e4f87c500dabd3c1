"""Every operator of the Core ATen set is translated, decomposed, or refused for a reason."""

import unittest
from collections.abc import Iterator
from typing import Any

import torch

from ampc.importer.builder import _decomposition
from ampc.importer.operators import is_translated
from ampc.importer.operators.refusals import is_refused

# What the table leaves to the importer's core.
ELSEWHERE = {
    "a random draw": "rand randn randperm",
    "a size, which export has computed": (
        "sym_is_contiguous sym_numel sym_size sym_storage_offset sym_stride"
    ),
}
LEFT_OUT = {
    "a shape or a number that depends on data": "nonzero _local_scalar_dense",
    "complex numbers": "_fft_c2r _fft_r2c",
    "changes the storage of a tensor": "resize_",
    "in backward graphs only, and ampc derives its own": (
        "_adaptive_avg_pool2d_backward avg_pool2d_backward convolution_backward "
        "max_pool2d_with_indices_backward"
    ),
}


def core_operators() -> Iterator[Any]:
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten" and overload != "out":
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.core in operator.tags:
                yield operator


class CoreOperators(unittest.TestCase):
    def test_only_the_listed_ones_are_missing(self) -> None:
        missing = {
            operator.overloadpacket.__name__
            for operator in core_operators()
            if is_refused(operator) or not (is_translated(operator) or _decomposition(operator))
        }
        listed = set(" ".join([*ELSEWHERE.values(), *LEFT_OUT.values()]).split())
        self.assertEqual(missing - listed, set())
        self.assertIn("nonzero", missing)
