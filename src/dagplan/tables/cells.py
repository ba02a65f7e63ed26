"""What cells say: numbers as people write them, and words from a short list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError
from dagplan.core.schema import SPLITS
from dagplan.tables.rows import Rows
from dagplan.tables.text import TEXT, matches

_MISSING = ["na", "n/a", "n.a.", "nan", "-nan", "null", "none", "<na>", "#n/a", "\\n", "-", "--", "\u2013", "\u2014"]
_SPLITS = {word: i for i, word in enumerate(SPLITS)} | {"training": 0, "valid": 1, "validation": 1, "testing": 2}
_GROUPING = {".": "[, '\u2019]", ",": "[. '\u2019]"}  # by decimal mark
_RESPELLINGS = (
    ("[\xa0\u2009\u202f]", " "),
    ("[\u2212\u2013]", "-"),
    (r"^([-+(]?)[$€£¥₹] ?| ?[$€£¥₹](\)?)$", r"\1\2"),
    (r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2"),
    (r"^([^eE]+?) ?%$", r"\1e-2"),
)


class _Spellings(NamedTuple):
    """The distinct texts of some cells, and what each could be."""

    codes: np.ndarray  # [cells] into the other fields
    texts: pa.Array
    missing: np.ndarray
    fits: dict[str, np.ndarray]  # by decimal mark: whether it is a number

    @staticmethod
    def of(cells: pa.Array) -> _Spellings:
        encoded = cells.fill_null("nan").dictionary_encode()
        texts = pc.utf8_lower(encoded.dictionary)
        missing = is_missing(texts)
        if not matches(texts, r"^[\d.,e+-]*\d$|^nan$").all():
            for pattern, replacement in _RESPELLINGS:
                texts = pc.replace_substring_regex(texts, pattern, replacement)
        fits = {}
        for mark, grouping in _GROUPING.items():
            digits = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+"
            fits[mark] = matches(texts, rf"^[+-]?(({digits})(e[+-]?\d+)?|inf|infinity)$")
        return _Spellings(encoded.indices.to_numpy(), texts, missing, fits)

    def proves(self, mark: str) -> np.ndarray:
        """Which texts are numbers with this decimal mark and not with the other."""
        return self.fits[mark] & ~self.fits_either

    @property
    def fits_either(self) -> np.ndarray:
        return self.fits["."] & self.fits[","]

    @property
    def words(self) -> np.ndarray:
        return ~(self.missing | self.fits["."] | self.fits[","])


def is_missing(texts: pa.Array) -> np.ndarray:
    """Which of these texts, in lower case, stand for a missing value."""
    return np.asarray(pc.is_in(texts, pa.array(_MISSING, TEXT)))


def _plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The cells as float64 if all are written as programs write numbers, which is the quick and usual case."""
    try:
        cells[:64].cast(pa.float64(), safe=False)  # A cast that fails is slow, so fail early.
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


class _Cell(NamedTuple):
    rows: Rows
    at: int


class Survey:
    """What one whole column holds."""

    def __init__(self, rows: Rows, column: int) -> None:
        self.rows = rows
        self.column = column
        self.numbers = 0  # cells that hold one
        self.words = 0
        self._variety = 0  # distinct words less distinct numbers, summed over the batches that are not plain numbers
        self._first: dict[str, _Cell] = {}  # the first word, proof of each decimal mark, and number read either way
        # In a comma-separated or typed table 1.234 has a decimal point. Elsewhere it may be a thousand and more.
        self._trust_points = rows.sheet.separator in (",", None)
        for batch in rows.only(column).batches():
            self._add(batch, batch[column].chunk(0))
            if self._variety > 10_000 and not self.numbers:  # Free text, which is slow to look through.
                break

    @property
    def is_text(self) -> bool:
        """Whether any numbers are labels among words. Numbers with one word for "unknown" are not, however often."""
        return self.words > self.numbers and self._variety >= 0

    def _add(self, batch: Rows, cells: pa.Array) -> None:
        values = _plain_numbers(cells)
        if values is not None:
            points = np.zeros(0, dtype=bool)
            if cells.type == TEXT and "." not in self._first:
                points = np.asarray(pc.match_substring(cells, ".").fill_null(False))
            if self._trust_points or not points.any():
                self.numbers += int(np.count_nonzero(~np.isnan(values)))
                self._note(".", batch, points)
                return
        spelt = _Spellings.of(cells)
        words = spelt.words[spelt.codes]
        self.words += int(words.sum())
        self.numbers += int((~words & ~spelt.missing[spelt.codes]).sum())
        self._variety += int(spelt.words.sum() - (~spelt.words & ~spelt.missing).sum())
        points = spelt.fits_either & matches(spelt.texts, "[.]")
        commas = spelt.fits_either & matches(spelt.texts, ",")
        self._note("word", batch, words)
        self._note(".", batch, (spelt.proves(".") | (points & self._trust_points))[spelt.codes])
        self._note(",", batch, spelt.proves(",")[spelt.codes])
        self._note("either .", batch, points[spelt.codes])
        self._note("either ,", batch, commas[spelt.codes])

    def _note(self, kind: str, batch: Rows, found: np.ndarray) -> None:
        if kind not in self._first and found.any():
            self._first[kind] = _Cell(batch, int(found.argmax()))

    def _fault(self, kind: str, problem: str) -> InputError:
        rows, at = self._first[kind]
        return rows.fault(at, self.column, problem)

    def as_numbers(self, advice: str = "") -> Numbers:
        """How to read the column as numbers. `advice` ends the message that refuses a word among them."""
        if self.words:
            raise self._fault("word", f"is not a number{advice}")
        marks = {mark for mark in ".," if mark in self._first}
        if len(marks) == 2:
            raise self._fault(",", "has a decimal comma, and other numbers in the column have a decimal point")
        doubts = [kind for kind in ("either ,", "either .") if kind in self._first]
        if doubts and not marks:
            marks = self._marks_elsewhere()
            if not marks and doubts == ["either ."] and self.rows.sheet.separator != ";":
                marks = {"."}
            if len(marks) != 1:
                fix = "Save the column with no thousands separator, and with more or fewer than three decimals"
                raise self._fault(doubts[0], f"is ambiguous: its mark may stand for decimals or for thousands. {fix}")
        return Numbers(self.column, marks.pop() if marks else ".")

    def _marks_elsewhere(self) -> set[str]:
        """The decimal marks of the other columns of numbers, in the first rows."""
        marks = set()
        for column in set(range(len(self.rows.sheet.names))) - set(self.rows.ids):
            cells = ["".join(row[column : column + 1]).strip() or None for row in self.rows.sheet.sample]
            spelt = _Spellings.of(pa.array(cells, TEXT))
            if not spelt.words.any():
                marks |= {mark for mark in ".," if spelt.proves(mark).any()}
        return marks


@dataclass(frozen=True)
class Numbers:
    """Reads a column that a `Survey` found to hold numbers."""

    column: int
    mark: str

    def __call__(self, rows: Rows) -> np.ndarray:
        """[len(rows)] float64, NaN where missing."""
        return np.concatenate([np.zeros(0), *map(self._read, rows[self.column].chunks)])

    def _read(self, cells: pa.Array) -> np.ndarray:
        if self.mark == ".":
            values = _plain_numbers(cells)
            if values is not None:
                return values
        spelt = _Spellings.of(cells)
        texts = pc.replace_substring_regex(pc.if_else(spelt.missing, None, spelt.texts), _GROUPING[self.mark], "")
        return np.asarray(pc.replace_substring(texts, ",", ".").cast(pa.float64()))[spelt.codes]


def read_words(rows: Rows, column: int, meanings: Mapping[str, int], expected: str) -> np.ndarray:
    """[len(rows)] int8: what each cell means, in any letter case, or -1 for an empty one."""
    encoded = rows.text(column).combine_chunks().fill_null("").dictionary_encode()
    known = {**meanings, "": -1}
    codes = np.array([known.get(word.lower(), -2) for word in encoded.dictionary.to_pylist()], dtype=np.int8)
    values = codes[encoded.indices.to_numpy()]
    rows.refuse(values == -2, column, f"is not {expected}")
    return values


def read_splits(rows: Rows, column: int) -> np.ndarray:
    """[len(rows)] int8: an index into `SPLITS`, or -1 for an empty cell."""
    return read_words(rows, column, _SPLITS, "train, val or test")
