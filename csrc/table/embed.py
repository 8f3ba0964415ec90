"""Writes a binary table as a C++ initialiser: embed.py f|d TABLE OUTPUT."""

import struct
import sys
from pathlib import Path

code, table, output = sys.argv[1:]
values = struct.iter_unpack(f"<{code}", Path(table).read_bytes())
Path(output).write_text("".join(f"{value.hex()},\n" for (value,) in values))
