"""A caching allocator that follows the rules of PyTorch's: segments, best fit, split and merge."""

from dataclasses import dataclass

MIB = 2**20
_BLOCK, _SMALL_SIZE, _SMALL_SEGMENT = 512, MIB, 2 * MIB
_LARGE_SIZE, _LARGE_SEGMENT, _LARGE_ROUNDING = 10 * MIB, 20 * MIB, 2 * MIB


class OutOfMemoryError(RuntimeError):
    pass


@dataclass(eq=False)
class Block:
    size: int
    is_small: bool
    # Its neighbours within the segment.
    before: "Block | None" = None
    after: "Block | None" = None
    is_free: bool = True


def _rounded(size, step):
    return max(1, -(-int(size) // step)) * step


class Allocator:
    def __init__(self, driver_has):
        """`driver_has()` is what the driver could still give."""
        self.allocated = self.reserved = self.peak = 0
        self.cap = float("inf")
        self._driver_has = driver_has
        self._cached = []

    def allocate(self, size):
        size = _rounded(size, _BLOCK)
        is_small = size <= _SMALL_SIZE
        fitting = (b for b in self._cached if b.is_small == is_small and b.size >= size)
        if block := min(fitting, key=lambda block: block.size, default=None):
            self._cached.remove(block)
        else:
            block = self._new_segment(size, is_small)
        if (rest := block.size - size) > (0 if is_small else _SMALL_SIZE):
            tail = Block(rest, is_small, block, block.after)
            if block.after:
                block.after.before = tail
            block.size, block.after = size, tail
            self._cached.append(tail)
        block.is_free = False
        self.allocated += block.size
        return block

    def free(self, block):
        self.allocated -= block.size
        block.is_free = True
        self._cached.append(block)
        for left in (block, block.before):
            if left and left.is_free and (right := left.after) and right.is_free:
                self._cached.remove(right)
                left.size, left.after = left.size + right.size, right.after
                if right.after:
                    right.after.before = left

    def empty_cache(self):
        """A segment that holds one live block cannot go back."""
        for block in [b for b in self._cached if not (b.before or b.after)]:
            self._cached.remove(block)
            self.reserved -= block.size

    def _new_segment(self, size, is_small):
        segment = _LARGE_SEGMENT if size < _LARGE_SIZE else _rounded(size, _LARGE_ROUNDING)
        segment = _SMALL_SEGMENT if is_small else segment
        if segment > self._room():
            self.empty_cache()
        if segment > self._room():
            raise OutOfMemoryError(f"CUDA out of memory. Tried to allocate {segment // MIB} MiB")
        self.reserved += segment
        self.peak = max(self.peak, self.reserved)
        return Block(segment, is_small)

    def _room(self):
        return min(self.cap - self.reserved, self._driver_has())
