"""Loops over blocks of rows, so that temporaries stay small and work follows the rows in play."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._arrays.control import fori_loop, take
from jaxlin._arrays.device import block_size
from jaxlin._arrays.namespace import on_host

Carry = TypeVar("Carry")

# Gathered rows: enough for a product to run at full rate, few enough to stay in cache.
GATHER_BLOCK = 64
# The host pays for each call and pads nothing, so it gathers this many times more.
HOST_GROWTH = 16
# Up to this many rows, masking them all is cheaper than finding and gathering some.
SMALL = 384
WORD_BITS = 32
GROUP_WORDS = 32


def fold_blocks(
    step: Callable[[Carry, Any, Any], Carry], carry: Carry, rows: int, size: int
) -> Carry:
    """Call `step(carry, start, fresh)` on blocks of `min(size, rows)` consecutive rows.

    XLA moves the last block back to fit, and `fresh` is false for the rows that it repeats.
    """
    if on_host():
        for start in range(0, rows, size):
            carry = step(carry, start, np.ones(min(size, rows - start), bool))
        return carry
    if rows <= size:
        return step(carry, jnp.zeros((), int), jnp.ones(rows, bool))

    def body(block: Array, carry: Carry) -> Carry:
        start = jnp.minimum(block * size, rows - size)
        return step(carry, start, start + jnp.arange(size) >= block * size)

    return fori_loop(0, -(-rows // size), body, carry)


def is_small(rows: int) -> bool:
    return rows <= SMALL


class Chosen(NamedTuple):
    """A mask over the rows, packed so that its k-th true entry is quick to find.

    Searching by group, word and bit is several times faster than `jnp.nonzero`.
    """

    words: Array
    ends: Array
    """How many rows are chosen up to the end of each word."""

    @classmethod
    def pack(cls, mask: Array) -> "Chosen":
        bits = jnp.pad(mask, (0, -len(mask) % (WORD_BITS * GROUP_WORDS))).reshape(-1, WORD_BITS)
        words = jnp.sum(bits.astype(jnp.uint32) << _bit_numbers(), axis=1, dtype=jnp.uint32)
        return cls(words, jnp.cumsum(lax.population_count(words).astype(jnp.int32)))

    def find(self, first: Array | int, size: int) -> tuple[Array, Array]:
        """The indices of `size` chosen rows from the `first` on, and which of them are real.

        Past the end, the last chosen row repeats.
        """

        def count(passed: Array) -> Array:
            return jnp.sum(passed, axis=1, dtype=jnp.int32)

        wanted = first + jnp.arange(size, dtype=jnp.int32)
        rank, groups = jnp.minimum(wanted, self.ends[-1] - 1), self.ends.reshape(-1, GROUP_WORDS)
        group = count(groups[None, :, -1] <= rank[:, None])
        word = group * GROUP_WORDS + count(take(groups, group) <= rank[:, None])
        from_here = lax.population_count(take(self.words, word)[:, None] >> _bit_numbers())
        bit = count(from_here >= (take(self.ends, word) - rank).astype(jnp.uint32)[:, None]) - 1
        return word * WORD_BITS + bit, wanted == rank


def _bit_numbers() -> Array:
    return jnp.arange(WORD_BITS, dtype=jnp.uint32)[None]


def fold_chosen(
    step: Callable[[Carry, Any, Any], Carry],
    carry: Carry,
    mask: Array,
    size: int = GATHER_BLOCK,
) -> Carry:
    """Call `step(carry, index, real)` on blocks of the rows where `mask` is true.

    Under XLA blocks are padded with other rows, for which `real` is false.
    """
    if on_host():
        index = np.flatnonzero(mask)
        for start in range(0, len(index), HOST_GROWTH * size):
            part = index[start : start + HOST_GROWTH * size]
            carry = step(carry, part, np.ones(len(part), bool))
        return carry
    if is_small(len(mask)):
        return step(carry, jnp.arange(len(mask)), mask)
    chosen, size = Chosen.pack(mask), min(block_size(size), len(mask))
    return fori_loop(
        jnp.int32(0),
        (chosen.ends[-1] + size - 1) // size,
        lambda block, carry: step(carry, *chosen.find(block * size, size)),
        carry,
    )


def gram_block(columns: int) -> int:
    """Rows to gather for a Gram matrix. Each block rewrites the result, so wide ones take more."""
    return max(GATHER_BLOCK, columns // 4 // GATHER_BLOCK * GATHER_BLOCK)
