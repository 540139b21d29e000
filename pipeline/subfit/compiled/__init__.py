"""Python functions that run as machine code, without the GIL.

A function marked `@compiled` stays plain Python, in the subset that numba accepts. It allocates nothing and
raises nothing. `run` compiles it on first use, with all the compiled functions that it calls or is given.

They work on *tiles*: arrays with `TILE` rows of the data on their last axis, which stay in the processor's
cache from one step to the next. The compiler turns a loop over `range(TILE)` into vector instructions if it
calls nothing but `elementary` functions.
"""

from subfit.compiled.calling import Call, Packed, prepare, run
from subfit.compiled.functions import compiled, summing

__all__ = ["TILE", "Call", "Packed", "compiled", "prepare", "run", "summing"]

TILE = 288
"""A multiple of any vector's width. Rows a power of two apart would compete for the same lines of cache."""
