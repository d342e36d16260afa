"""As much of an ELF file as the tests look at."""

import struct

LOAD, DYNAMIC_SYMBOLS, DYNAMIC, NEEDED, SONAME = 1, 11, 6, 1, 14


class Elf:
    def __init__(self, path):
        self.data = data = path.read_bytes()
        assert data[:4] == b"\x7fELF"
        wide = data[4] == 2
        word = "Q" if wide else "I"
        header = struct.unpack_from(f"<2HI3{word}I6H", data, 16)
        _, self.machine, _, _, segments_at, sections_at, self.flags, _, step, count, section_step, sections, _ = header
        segments = [struct.unpack_from("<2I6Q" if wide else "<8I", data, segments_at + i * step) for i in range(count)]
        self.alignments = {segment[-1] for segment in segments if segment[0] == LOAD}
        self.segment_starts = [segment[3 if wide else 2] for segment in segments if segment[0] == LOAD]
        layout = f"<2I4{word}2I2{word}"
        self._sections = [struct.unpack_from(layout, data, sections_at + i * section_step) for i in range(sections)]

        entries, text = self._table(DYNAMIC, f"<2{word}")
        self.needed = {text(value) for tag, value in entries if tag == NEEDED}
        self.soname = next((text(value) for tag, value in entries if tag == SONAME), None)
        entries, text = self._table(DYNAMIC_SYMBOLS, "<I2xH16x" if wide else "<I10xH")
        self.exports = {text(name) for name, section in entries[1:] if section}
        self.imports = {text(name) for name, section in entries[1:] if not section}

    def _table(self, kind, layout):
        """A section's entries, and the function that reads its strings."""
        _, _, _, _, at, size, link, *_ = next(section for section in self._sections if section[1] == kind)
        strings = self._sections[link][4]
        entries = list(struct.iter_unpack(layout, self.data[at : at + size]))
        return entries, lambda offset: self.data[strings + offset : self.data.index(0, strings + offset)].decode()
