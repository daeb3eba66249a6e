#!/usr/bin/env python3
"""usage: read_tapes.py KEY_FILE LIBRARY_DIR COLLECTION[@N] OUT_DIR

Restores one version, or else the newest of the main branch, from simulated cartridges into a new or
empty folder, with no database. Owners, extended attributes and set-id bits are left out. It follows
docs/format.md and shares no code with Entail, so that it tests that page.
"""

import hashlib
import hmac
import io
import os
import struct
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeVar

import google_crc32c
import numpy as np
import zstandard
from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

T = TypeVar("T")
Symbols = NDArray[np.uint16]
CHUNK = 65536
DELETED, FOLDER, SYMLINK, FILE = range(4)


class Unreadable(Exception):
    pass


def need(holds: object, problem: str) -> None:
    if not holds:
        raise Unreadable(problem)


class Part(NamedTuple):
    leaf: bytes
    id: bytes
    strand: bytes
    offset: int
    length: int
    chunks: range
    packed: list[int]


class Stripe(NamedTuple):
    id: bytes
    k: int
    m: int
    xorbs: list[list[tuple[bytes, range]]]
    digests: list[bytes]
    anchors: list[Part]


class Root(NamedTuple):
    id: bytes
    parent: bytes | None
    name: bytes
    branch: bytes
    number: int
    time: int
    runs: list[tuple[bytes, int, list[Part]]]


class Entry(NamedTuple):
    path: bytes
    mode: int
    mtime: int
    ctime: int | None
    link: tuple[int, int] | None
    kind: int
    target: bytes
    content: tuple[int, bytes, list[range], list[Part]] | None


class Record(io.BytesIO):
    def take(self, count: int) -> bytes:
        need(len(data := self.read(count)) == count, "a record ends early")
        return data

    def byte(self) -> int:
        return self.take(1)[0]

    def uint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            value |= ((byte := self.byte()) & 127) << shift
            if byte < 128:
                return value
        raise Unreadable("a number is too long")

    def blob(self) -> bytes:
        return self.take(self.uint())

    def many(self, item: Callable[[], T]) -> list[T]:
        return [item() for _ in range(self.uint())]

    def maybe(self, item: Callable[[], T]) -> T | None:
        return item() if self.byte() else None

    def id(self) -> bytes:
        return self.take(16)

    def span(self) -> range:
        return range(self.uint(), self.uint())

    def time(self) -> int:
        zigzag = self.uint()
        return ((zigzag >> 1) ^ -(zigzag & 1)) * 10**9 + self.uint()

    def part(self) -> Part:
        leaf, id, strand = self.id(), self.id(), self.id()
        return Part(leaf, id, strand, self.uint(), self.uint(), self.span(), self.many(self.uint))

    def stripe(self) -> Stripe:
        id, k, m = self.id(), self.byte(), self.byte()
        xorbs = self.many(lambda: self.many(lambda: (self.id(), self.span())))
        return Stripe(id, k, m, xorbs, self.many(lambda: self.take(32)), self.many(self.part))

    def index(self) -> tuple[int | None, list[tuple[int, int, Stripe]]]:
        previous, _time, _drive = self.maybe(self.uint), self.time(), self.blob()
        return previous, self.many(lambda: (self.uint(), self.byte(), self.stripe()))

    def root(self) -> Root:
        id, parent = self.id(), self.maybe(lambda: (self.id(), self.uint())[0])
        _merged, _collection, name, branch = self.maybe(self.uint), self.id(), self.blob(), self.blob()
        number, time, _note = self.uint(), self.time(), self.blob()
        _level, _ordinal, _files, _bytes = self.maybe(self.byte), self.uint(), self.uint(), self.uint()
        runs = self.many(lambda: (self.id(), self.uint(), self.many(self.part)))
        return Root(id, parent, name, branch, number, time, runs)

    def entry(self) -> Entry:
        path, mode, _uid, _gid, mtime = self.blob(), self.uint(), self.uint(), self.uint(), self.time()
        ctime, inode = self.maybe(self.time), self.uint()
        link = self.maybe(lambda: (self.uint(), inode))
        _xattrs, _labels = (self.many(lambda: (self.blob(), self.blob())) for _ in range(2))
        need((kind := self.uint()) <= FILE, "an entry is of an unknown kind")
        target, content = self.blob() if kind == SYMLINK else b"", None
        if kind == FILE:
            content = self.uint(), self.take(32), self.many(self.span), self.many(self.part)
        return Entry(path, mode, mtime, ctime, link, kind, target, content)


class Keys:
    def __init__(self, data: bytes) -> None:
        need(data[:45] == b"ENTAIL KEYS\n\1" + blake3(data[45:]).digest(), "not an intact key file")
        record = Record(data[45:])
        self.archive = record.id()
        self.nodes = record.many(lambda: (record.byte(), int.from_bytes(record.id()), record.take(32)))

    def derive(self, leaf: bytes, info: bytes) -> bytes | None:
        address = int.from_bytes(leaf)
        for depth, first, key in self.nodes:
            if (address ^ first) >> (128 - depth) == 0:
                for bit in reversed(range(128 - depth)):
                    key = hmac.digest(key, b"entail tree" + bytes([address >> bit & 1, 1]), "sha256")
                return hmac.digest(key, info + b"\1", "sha256")
        return None


def unseal(key: bytes, id: bytes, number: int, flags: int, sealed: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(number.to_bytes(12), sealed, id + number.to_bytes(8) + bytes([flags]))
    except InvalidTag:
        raise Unreadable(f"message {number} of {id.hex()} fails its tag") from None


BASIS = "0001 ACCA 3C0E 163E C582 ED2E 914C 4012 6C98 10D8 6A72 B900 FDB8 FB34 FF38 991E"
W = reduce(lambda w, b: w + [x ^ int(b, 16) for x in w], BASIS.split(), [0])
EXP = list(accumulate(range(65534), lambda x, _: x << 1 ^ (x >> 15) * 0x1002D, initial=1))
LOG = {x: power for power, x in enumerate(EXP)}


def times(a: int, b: int, over: int = 1) -> int:
    return a and b and EXP[(LOG[a] + LOG[b] - LOG[over]) % 65535]


def weights(k: int, m: int, member: int) -> list[int]:
    """What each xorb counts for in a member."""
    if member < k or k == 1:
        return [int(k == 1 or i == member) for i in range(k)]
    low = 1 << (m - 1).bit_length()
    points = W[low : 1 << (low + k - 1).bit_length()]
    at = W[member - k]
    return [reduce(lambda c, n: c if n == x else times(c, at ^ n, x ^ n), points, 1) for x in points[:k]]


@lru_cache(maxsize=256)
def multiples(factor: int) -> Symbols:
    """Maps each symbol to the symbol that stands for `factor` times its element."""
    return np.argsort(W).astype(np.uint16)[[times(factor, x) for x in W]]


def rebuild(k: int, m: int, known: dict[int, bytes], xorb: int) -> bytes:
    """Solves for one xorb, with its padding, from exactly k members."""
    rows = [weights(k, m, member) + [int(member == other) for other in known] for member in known]
    for i in range(k):
        rows[i:] = sorted(rows[i:], key=lambda row: row[i] == 0)
        pivot = [times(x, 1, rows[i][i]) for x in rows[i]]
        rows = [[x ^ times(row[i], p) for x, p in zip(row, pivot)] for row in rows]
        rows[i] = pivot
    lanes = (max(map(len, known.values())) + 63) // 64
    total = np.zeros((lanes, 32), np.uint16)
    for factor, data in zip(rows[xorb][k:], known.values()):
        halves = np.frombuffer(data.ljust(lanes * 64, b"\0"), np.uint8).reshape(-1, 2, 32).astype(np.uint16)
        total ^= multiples(factor)[halves[:, 0] | halves[:, 1] << 8]
    return np.stack([total & 255, total >> 8], axis=1).astype(np.uint8).tobytes()


class Cartridge:
    def __init__(self, table: Path) -> None:
        self.data, rows = table.with_suffix(".data"), table.read_bytes()
        lengths = (row[0] for row in struct.iter_unpack("<3I", rows[: len(rows) // 12 * 12]))
        self.offsets = list(accumulate(lengths, initial=0))

    def block(self, position: int) -> tuple[bytes, tuple[bytes, int, bytes], int, int]:
        """Returns the padded payload, (kind, member, stripe), the block's number and the whole length."""
        need(0 <= position < len(self.offsets) - 1, "the tape ends early")
        with self.data.open("rb") as file:
            file.seek(self.offsets[position])
            data = file.read(self.offsets[position + 1] - self.offsets[position])
        need(len(data) >= 64, "not a block")
        magic, kind, member, stripe, at, number, length, crc = struct.unpack("<5scB17x16sQII4xI", data[-64:])
        need((magic, at, crc) == (b"ENTL\1", position, google_crc32c.value(data[:-4])), "a block is damaged")
        return data[:-64], (kind, member, stripe), number, length

    def read(self, start: int, kind: bytes, member: int = 0, stripe: bytes = bytes(16)) -> bytes:
        whole, position = bytearray(), start
        while True:
            payload, owner, number, length = self.block(position)
            need((owner, number) == ((kind, member, stripe), position - start), "a block is out of place")
            whole += payload
            position += 1
            if len(whole) >= length:
                return bytes(whole[:length])

    def fragments(self) -> Iterator[tuple[int, int, Stripe]]:
        position = len(self.offsets) - 2
        while position > 1:
            try:
                _, (kind, _, _), number, _ = self.block(position)
                need(kind == b"I", "not an index")
                previous, placed = Record(self.read(position - number, b"I")).index()
                need((previous or 0) < position - number, "an index points forwards")
            except (Unreadable, OSError):
                position -= 1
            else:
                yield from placed
                position = previous or 0


class Archive:
    def __init__(self, keys: Keys, library: Path) -> None:
        self.keys = keys
        self.stripes: dict[bytes, Stripe] = {}
        self.places: dict[tuple[bytes, int], list[tuple[Cartridge, int]]] = {}
        self.pieces: dict[bytes, list[tuple[range, bytes, int, int]]] = {}
        self.xorb = lru_cache(maxsize=8)(self.read_xorb)
        for tape in map(Cartridge, sorted(library.glob("*.records"))):
            try:
                if tape.read(0, b"L")[36:52] != keys.archive:
                    continue
            except (Unreadable, OSError):
                pass  # Digests and tags vouch for the fragments of a cartridge whose label is lost.
            for position, member, stripe in tape.fragments():
                self.stripes[stripe.id] = stripe
                self.places.setdefault((stripe.id, member), []).append((tape, position))
        for stripe in self.stripes.values():
            for member, pieces in enumerate(stripe.xorbs):
                for (strand, span), at in zip(pieces, accumulate((len(s) for _, s in pieces), initial=0)):
                    self.pieces.setdefault(strand, []).append((span, stripe.id, member, at))

    def member(self, stripe: Stripe, member: int) -> bytes | None:
        if member < stripe.k and not stripe.xorbs[member]:
            return b""
        for tape, position in self.places.get((stripe.id, member), []):
            try:
                data = tape.read(position, b"F", member, stripe.id)
                need(blake3(data).digest() == stripe.digests[member], "a fragment fails its digest")
                return data
            except (Unreadable, OSError) as error:
                print(f"{tape.data.stem}, fragment at {position}: {error}", file=sys.stderr)
        return None

    def read_xorb(self, id: bytes, xorb: int) -> bytes | None:
        stripe, known = self.stripes[id], dict[int, bytes]()
        if (data := self.member(stripe, xorb)) is not None:
            return data
        for other in range(stripe.k + stripe.m):
            if other != xorb and len(known) < stripe.k and (data := self.member(stripe, other)) is not None:
                known[other] = data
        if len(known) < stripe.k:
            return None
        data = rebuild(stripe.k, stripe.m, known, xorb)[: sum(len(span) for _, span in stripe.xorbs[xorb])]
        need(blake3(data).digest() == stripe.digests[xorb], "a rebuilt xorb fails its digest")
        print(f"rebuilt member {xorb} of stripe {id.hex()}", file=sys.stderr)
        return data

    def sealed_chunk(self, strand: bytes, offset: int, length: int) -> bytes:
        for span, stripe, member, at in self.pieces.get(strand, []):
            if offset in span and (data := self.xorb(stripe, member)):
                return data[at + offset - span.start : at + offset - span.start + length]
        raise Unreadable(f"too few members are left for byte {offset} of strand {strand.hex()}")

    def chunks(self, parts: list[Part]) -> Iterator[bytes]:
        for part in parts:
            key, offset = self.keys.derive(part.leaf, b"entail object" + part.id), part.offset
            if key is None:
                raise Unreadable("the key has been destroyed")
            for number, packed in zip(part.chunks, part.packed or [0] * len(part.chunks)):
                left = part.length - number * CHUNK
                sealed = self.sealed_chunk(part.strand, offset, (packed or min(left, CHUNK)) + 16)
                offset += len(sealed)
                data = unseal(key, part.id, number, (left <= CHUNK) + 2 * (packed > 0), sealed)
                data = zstandard.decompress(data, CHUNK) if packed else data
                need(len(data) == min(left, CHUNK), "a chunk has the wrong length")
                yield data

    def root(self, name: bytes, number: int | None) -> Root:
        roots = []
        for part in (part for stripe in self.stripes.values() for part in stripe.anchors):
            try:
                if (anchor := Record(b"".join(self.chunks([part])))).uint() == 0:
                    roots.append(anchor.root())
            except Unreadable as error:
                print(f"a root is unreadable, so a version may be missing: {error}", file=sys.stderr)
        parents = {root.parent for root in roots}
        roots = [root for root in roots if root.name == name]
        roots = [root for root in roots if (root.number == number if number else root.branch == b"main")]
        need(roots, "no such version is on these cartridges")
        return max(roots, key=lambda root: (root.number, root.id in parents, root.time))

    def entries(self, root: Root) -> list[Entry]:
        newest: dict[int, Entry] = {}
        for _, count, parts in root.runs:
            run = Record(b"".join(self.chunks(parts)))
            for _ in range(count):
                leaf, id, ordinal, message = run.id(), run.id(), run.uint(), run.blob()
                key = self.keys.derive(leaf, b"entail entry" + id)
                newest.pop(ordinal, None)
                if key:
                    newest[ordinal] = Record(unseal(key, id, ordinal, 128, message)[16:]).entry()
        by_path = {entry.path: entry for entry in newest.values()}
        return [entry for _, entry in sorted(by_path.items()) if entry.kind != DELETED]


def write_file(path: Path, size: int, sha256: bytes, holes: list[range], chunks: Iterator[bytes]) -> None:
    with path.open("xb+") as file:
        data = b""
        for hole in [*holes, range(size, size)]:
            while file.tell() < hole.start:
                need(data := data or next(chunks, b""), "the content ends early")
                data = data[file.write(data[: hole.start - file.tell()]) :]
            file.seek(hole.stop)
        file.truncate(size)
        file.seek(0)
        need(hashlib.file_digest(file, "sha256").digest() == sha256, "the content fails its SHA-256")


def restore(archive: Archive, entries: list[Entry], out: Path) -> bool:
    """Returns whether every file came back. A file that did not is left out."""
    out.mkdir(exist_ok=True)
    need(not any(out.iterdir()), f"{out} is not empty")
    paths = {entry.path: out / os.fsdecode(entry.path) for entry in entries}
    # Every folder is made before any symlink, and nothing is replaced, so no path leads through a symlink.
    for entry in entries:
        plain = b"\0" not in entry.path and not {b"", b".", b".."} & set(entry.path.split(b"/"))
        need(plain or (entry.path, entry.kind) == (b"", FOLDER), f"unsafe path {entry.path!r}")
        folder = paths[entry.path] if entry.kind == FOLDER else paths[entry.path].parent
        folder.mkdir(parents=True, exist_ok=True)
    first_names: dict[object, Path] = {}
    for entry in entries:
        path = paths[entry.path]
        if entry.kind == SYMLINK:
            os.symlink(entry.target, path)
        elif entry.content:
            size, sha256, holes, parts = entry.content
            identity = (entry.link, entry.ctime, sha256) if entry.link else entry.path
            try:
                if identity in first_names:
                    os.link(first_names[identity], path)
                else:
                    write_file(path, size, sha256, holes, archive.chunks(parts))
                    first_names[identity] = path
            except Unreadable as error:
                print(f"{path}: {error}", file=sys.stderr)
                paths.pop(entry.path).unlink()
    # Children go first, since a folder's mode may shut them in.
    for entry in (entry for entry in reversed(entries) if entry.path in paths):
        path = paths[entry.path] if entry.path else out.resolve()
        os.utime(path, ns=(entry.mtime, entry.mtime), follow_symlinks=False)
        if entry.kind != SYMLINK:
            path.chmod(entry.mode & 0o1777)
    return len(paths) == len(entries)


def main(key_file: str, library: str, version: str, out: str) -> bool:
    name, at, number = version.partition("@")
    need(not at or number.isdecimal(), "a version is a number")
    archive = Archive(Keys(Path(key_file).read_bytes()), Path(library))
    root = archive.root(os.fsencode(name), int(number) if at else None)
    print(f"restoring {name}@{root.number}")
    return restore(archive, archive.entries(root), Path(out))


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    try:
        sys.exit(0 if main(*sys.argv[1:]) else 1)
    except (Unreadable, OSError, zstandard.ZstdError) as failure:
        sys.exit(f"read_tapes: {failure}")
