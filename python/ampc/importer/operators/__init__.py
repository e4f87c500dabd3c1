"""ATen's operators in ampc's language, one file for each family."""

from . import (
    attention,
    convolution,
    elementwise,
    indexing,
    layout,
    losses,
    norms,
    products,
    recurrent,
    reductions,
    refusals,
    sources,
)
from .table import is_translated, translate

__all__ = [
    "attention",
    "convolution",
    "elementwise",
    "indexing",
    "is_translated",
    "layout",
    "losses",
    "norms",
    "products",
    "recurrent",
    "reductions",
    "refusals",
    "sources",
    "translate",
]
