# cython: initializedcheck=False
"""Decodes the integer columns of a table's leaf pages, as https://sqlite.org/fileformat2.html lays them out.

`cells.pxd` types this module for Cython, which checks no bounds, so every position is checked here.
"""

try:
    import cython
except ImportError:  # only the compiled module can release the GIL
    from contextlib import nullcontext
    from types import SimpleNamespace

    globals()["cython"] = SimpleNamespace(nogil=nullcontext())

PADDING_BYTES = 32
"""To put after the pages. A cell's two leading numbers are read before its size is known."""
IS_COMPILED = not __file__.endswith(".py")


def decode(
    pages: memoryview,
    page_size: int,
    usable: int,
    slots: memoryview,
    values: memoryview,
    present: memoryview,
    rows: int,
) -> bool:
    """False where anything is damaged, or is not a plain row with integers and nulls in the wanted columns.

    `slots` goes up to the last wanted column. It says which run of `rows` values each column fills, or -1 for none.
    """
    row, base, size = 0, 0, len(pages)
    with cython.nogil:
        while row >= 0 and base + page_size < size:
            row = _decode_page(pages, base, usable, slots, values, present, rows, row)
            base += page_size
    return row == rows


def _decode_page(
    pages: memoryview,
    base: int,
    usable: int,
    slots: memoryview,
    values: memoryview,
    present: memoryview,
    rows: int,
    row: int,
) -> int:
    """Returns the next row, or -1."""
    cells = pages[base + 3] * 256 + pages[base + 4]
    if pages[base] != 13 or 8 + 2 * cells > usable or row + cells > rows:  # 13 marks a table's leaf
        return -1
    for cell in range(cells):
        at = base + pages[base + 8 + 2 * cell] * 256 + pages[base + 9 + 2 * cell]
        if at >= base + usable:
            return -1
        # The payload's size and the row id are varints: seven bits a byte, with the top bit set where more follow.
        payload = pages[at] & 127
        if pages[at] > 127:
            at += 1
            payload = payload * 128 + pages[at]
            if pages[at] > 127:
                return -1
        at += 1
        last_of_id = at + 8
        while at < last_of_id and pages[at] > 127:
            at += 1
        at += 1
        end, header = at + payload, pages[at]
        spills_over = payload > usable - 35
        if spills_over or end > base + usable or not len(slots) < header <= min(payload, 127):
            return -1
        body = at + header
        for column in range(len(slots)):
            form = pages[at + 1 + column]
            width = _width(form)
            if width < 0 or body + width > end:
                return -1
            if slots[column] >= 0:
                if form == 7 or form > 9:  # a float, a text or a blob
                    return -1
                value = form - 8 if form > 7 else -1 if width and pages[body] > 127 else 0
                for byte in range(width):
                    value = value * 256 + pages[body + byte]
                values[slots[column] * rows + row], present[slots[column] * rows + row] = value, form != 0
            body += width
        row += 1
    return row


def _width(form: int) -> int:
    """The bytes that a value of this serial type takes. -1 for a reserved type, or one that needs a second byte."""
    if form <= 4:
        return form
    if form <= 7:
        return 6 if form == 5 else 8
    if form <= 9:
        return 0
    return (form - 12) // 2 if 12 <= form <= 127 else -1
