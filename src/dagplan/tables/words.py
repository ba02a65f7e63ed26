"""Reading bytes eight at a time, as one 64-bit word whose lowest byte is the first.

A loop over bytes would guess wrongly where most cells end, which costs more than reading them.
"""

import numpy as np

from dagplan.core.jit import fused_part

WORD = 8
PADDING = 2 * WORD  # bytes that must follow the last newline, since whole words are read

_EACH = np.uint64(0x0101010101010101)  # times a byte, that byte in every place
_TOPS = np.uint64(0x8080808080808080)
_ZEROS = np.uint64(0x3030303030303030)
_PAST_NINE = np.uint64(0x7676767676767676)  # carries a byte of 10 or more into its top bit
_QUOTE = ord('"')
_PAST_RETURN = ord("\r") + 1


@fused_part
def word_at(data: np.ndarray, at: int) -> np.uint64:
    """The compiler makes one load of this."""
    word = np.uint64(0)
    for i in range(WORD):
        word |= np.uint64(data[np.uint64(at + i)]) << np.uint64(8 * i)
    return word


@fused_part
def put_word(data: np.ndarray, at: int, word: np.uint64) -> None:
    for i in range(WORD):
        data[np.uint64(at + i)] = np.uint8(word >> np.uint64(8 * i) & np.uint64(0xFF))


@fused_part
def _before(marks: np.uint64) -> int:
    """How many bytes come before the first whose top bit is set. The compiler makes one instruction of the loop."""
    clear = 8 * WORD
    while marks:
        marks <<= np.uint64(1)
        clear -= 1
    return clear >> 3


@fused_part
def _less_than(word: np.uint64, byte: int) -> np.uint64:
    """Top bits, of which the first marks the first byte that is less than `byte`."""
    return (word - _EACH * np.uint64(byte)) & ~word & _TOPS


@fused_part
def _equal_to(word: np.uint64, byte: int) -> np.uint64:
    return _less_than(word ^ _EACH * np.uint64(byte), 1)


@fused_part
def digits_at(data: np.ndarray, at: int) -> tuple[int, int]:
    """How many digits begin this word, and the number that they spell, if there are any."""
    digits = word_at(data, at) ^ _ZEROS
    others = ((digits + _PAST_NINE) | digits) & _TOPS
    count = _before(others)
    if count == 0:
        return 0, 0
    digits <<= np.uint64(8 * (WORD - count))
    # Neighbours are joined: into numbers of two digits, then of four, then of eight.
    digits = (digits * np.uint64(10) + (digits >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
    digits = (digits * np.uint64(100) + (digits >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
    digits = (digits * np.uint64(10_000) + (digits >> np.uint64(32))) & np.uint64(0xFFFFFFFF)
    return count, np.int64(digits)  # type: ignore[return-value]


@fused_part
def text_size_at(data: np.ndarray, at: int, closer: int) -> int:
    """How many bytes come before `closer`, a quote, or a control character up to a carriage return."""
    size = 0
    while True:
        word = word_at(data, at + size)
        ends = _equal_to(word, closer) | _equal_to(word, _QUOTE) | _less_than(word, _PAST_RETURN)
        if ends:
            return size + _before(ends)
        size += WORD
