#!/usr/bin/env python3
"""Restore the files of a snapshot without arius-run, from a folder of blob bodies.

    pip install 'cryptography>=44' zstandard
    recover.py FOLDER                    lists the snapshots
    recover.py FOLDER SNAPSHOT TARGET    restores one into a new folder

It restores contents, names and modification times, and verifies every hash. docs/format.md is all that it relies on.
"""

import argparse
import getpass
import hashlib
import json
import os
import re
import shutil
import struct
import sys
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO
from urllib.parse import unquote_to_bytes

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

DAMAGE = (OSError, ValueError, InvalidTag, struct.error, tarfile.TarError, zstandard.ZstdError)
MAX_LIST_LEVELS = 10
ZERO_PIECE_SIZES = [1 << exponent for exponent in range(16, 23)]


@dataclass
class File:
    path: Path
    mtime: float | None  # None for a split file whose attributes are lost.
    content: str  # For a split file, the hash of its top piece list.
    is_split: bool


@dataclass(eq=False)
class Assembly:
    """A split file under a temporary name."""

    file: File
    temporary: Path
    missing: int = 0


@dataclass
class Piece:
    assembly: Assembly
    offset: int
    size: int


@dataclass
class Places:
    """Where one content belongs."""

    files: list[File] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)


@dataclass
class Attributes:
    true_names: dict[str, str] = field(default_factory=dict)  # By the SHA-256 that a stand-in would quote.
    mtimes: dict[Path, float] = field(default_factory=dict)


def explain(error: Exception) -> str:
    return "wrong passphrase, or damaged data" if isinstance(error, InvalidTag) else str(error)


def unwrap(folder: Path, typed: bytes) -> bytes:
    """The repository's secret. A recovery key, or the passphrase of an Arius repository, is that already."""
    copies = sorted(folder.glob("arius-run/keys/*"))
    if not copies or typed.upper().startswith(b"ARIUS1-"):
        return typed.upper() if re.fullmatch(rb"(?i)ARIUS1-[A-Z2-7]{56}", typed) else typed
    for copy in copies:
        try:
            key = json.loads(copy.read_bytes())
            cost = key["argon2id"]
            salt, nonce, sealed = (bytes.fromhex(key[name]) for name in ("salt", "nonce", "sealed"))
            argon2 = Argon2id(
                salt=salt, length=32, iterations=cost["passes"], lanes=cost["lanes"], memory_cost=cost["memoryKib"]
            )
            return AESGCM(argon2.derive(typed)).decrypt(nonce, sealed, bytes.fromhex(key["config"]["id"]))
        except (*DAMAGE, KeyError):
            continue
    raise ValueError("wrong passphrase, or damaged keys; try the recovery key")


def split_file_name(folder_name: str) -> str | None:
    """The stored name of the split file that a folder of this name stands for."""
    stand_in = re.fullmatch(r"(.*)~([0-9a-f]{64})\.arius-run", folder_name)
    if stand_in and hashlib.sha256(f"pieces/{stand_in[1]}".encode()).hexdigest() == stand_in[2]:
        return stand_in[1]
    return None


def give_name(temporary: Path, file: File) -> None:
    file.path.parent.mkdir(parents=True, exist_ok=True)
    temporary.rename(file.path)
    if file.mtime is not None:
        os.utime(file.path, (file.mtime, file.mtime))


def temporary_in(target: Path) -> Path:
    return target / f".recover-{os.urandom(8).hex()}"


class Envelope:
    """Decrypts a body, one block for each read."""

    def __init__(self, body: IO[bytes], secret: bytes) -> None:
        magic, salt, iterations, self.counter, self.nonce = struct.unpack("<6s16sII8s", body.read(38))
        if magic != b"ArGCM1" or not 0 < iterations <= 10_000_000:
            raise ValueError("not an ArGCM1 envelope: unencrypted, damaged, or written by Arius 5")
        self.body, self.block = body, 0
        self.cipher = AESGCM(hashlib.pbkdf2_hmac("sha256", secret, salt, iterations))

    def read(self, _size: int = -1, /) -> bytes:
        (length,) = struct.unpack("<I", self.body.read(4))
        nonce = struct.pack("<I", self.counter ^ self.block) + self.nonce
        self.block += 1
        return self.cipher.decrypt(nonce, self.body.read(min(length, 65536) + 16), None)


class Repository:
    def __init__(self, folder: Path, secret: bytes) -> None:
        self.folder, self.secret = folder, secret
        self.shards: dict[str, dict[str, str]] = {}
        self.zero_pieces = {size: hashlib.sha256(secret + bytes(size)).hexdigest() for size in ZERO_PIECE_SIZES}

    def open(self, name: str) -> IO[bytes]:
        body = (self.folder / name).open("rb")
        return zstandard.ZstdDecompressor().stream_reader(Envelope(body, self.secret) if self.secret else body)

    def lines(self, name: str, named_by_hash: bool = False) -> list[str]:
        text = self.open(name).read()
        if named_by_hash and not name.endswith(hashlib.sha256(self.secret + text).hexdigest()):
            raise ValueError(f"{name} has the wrong hash")
        return [line for line in re.split("\r*\n", text.decode()) if line]

    def attributes(self, segment_list: str, target: Path) -> Attributes:
        attributes = Attributes()
        for segment in self.lines(f"arius-run/attributes/{segment_list}", True):
            for line in self.lines(f"arius-run/attributes/{segment[:64]}", True):
                seconds, nanos, _size, escaped_path = line.split(" ")[4:8]
                path = unquote_to_bytes(escaped_path)
                name = path.rpartition(b"/")[2]
                attributes.true_names[hashlib.sha256(name).hexdigest()] = os.fsdecode(name)
                attributes.mtimes[target / os.fsdecode(path)] = int(seconds) + int(nanos) / 1e9
        return attributes

    def files(self, tree: str, folder: Path, attributes: Attributes) -> Iterator[File]:
        for line in self.lines(f"filetrees/{tree}", True):
            digest, kind, rest = line.split(" ", 2)
            _, modified, name = rest.split(" ", 2) if kind == "F" else ("", "", rest[:-1])
            split_name = split_file_name(name) if kind == "D" else None
            name = split_name or name
            if stand_in := re.fullmatch(r".*~([0-9a-f]{64})\.arius-run", name):
                name = attributes.true_names.get(stand_in[1], name)
            if name in ("", ".", "..") or "/" in name:
                raise ValueError(f"filetrees/{tree} has the name {name!r}")
            path = folder / name
            if split_name:
                yield File(path, attributes.mtimes.get(path), digest, is_split=True)
            elif kind == "F":
                to_microseconds = re.sub(r"(\.\d{6})\d+", r"\1", modified)
                yield File(path, datetime.fromisoformat(to_microseconds).timestamp(), digest, is_split=False)
            else:
                yield from self.files(digest, path, attributes)

    def pieces(self, piece_list: str, level: int = 1) -> Iterator[tuple[str, int]]:
        """The hash and the length of each piece, in order."""
        for line in self.lines(f"filetrees/{piece_list}", True):
            entry = re.fullmatch(r"([0-9a-f]{64}) (D|F \S+ \S+) \d{4}-(\d+)\.p\d+/?", line)
            if not entry or level > MAX_LIST_LEVELS:
                raise ValueError(f"filetrees/{piece_list} is not a piece list")
            if entry[2] == "D":
                yield from self.pieces(entry[1], level + 1)
            else:
                yield entry[1], int(entry[3])

    def chunk_of(self, content: str) -> str:
        for shard in (f"chunk-index/{content[:length]}" for length in range(2, 65)):
            if shard not in self.shards and (self.folder / shard).exists():
                rows = map(str.split, self.lines(shard))
                self.shards[shard] = {row[0]: row[1] if len(row) == 5 else row[0] for row in rows}
            if shard in self.shards:
                return self.shards[shard].get(content, content)
        return content

    def contents(self, chunk: str, is_large: bool) -> Iterator[tuple[str, IO[bytes]]]:
        plain = self.open(f"chunks/{chunk}")
        if is_large:
            yield chunk, plain
        else:
            with tarfile.open(fileobj=plain, mode="r|") as tar:
                yield from ((member.name, data) for member in tar if (data := tar.extractfile(member)))

    def write(self, content: str, data: IO[bytes], places: Places, scratch: Path) -> bool:
        """Says whether the bytes had their hash. If not, no file gets them."""
        digest = hashlib.sha256(self.secret)
        with scratch.open("wb") as output:
            while block := data.read(1 << 20):
                digest.update(block)
                output.write(block)
        if digest.hexdigest() != content or any(piece.size != scratch.stat().st_size for piece in places.pieces):
            return False
        for piece in places.pieces:
            with scratch.open("rb") as verified, piece.assembly.temporary.open("r+b") as assembled:
                assembled.seek(piece.offset)
                shutil.copyfileobj(verified, assembled)
            piece.assembly.missing -= 1
        for file in places.files[1:]:
            give_name(Path(shutil.copyfile(scratch, temporary_in(scratch.parent))), file)
        if places.files:
            give_name(scratch, places.files[0])
        return True

    def begin_assembly(self, file: File, target: Path, wanted: dict[str, Places]) -> Assembly:
        """Makes a file that is all hole, and notes where its other pieces belong."""
        assembly = Assembly(file, temporary_in(target))
        offset = 0
        for content, size in self.pieces(file.content):
            if content != self.zero_pieces.get(size):
                wanted[content].pieces.append(Piece(assembly, offset, size))
                assembly.missing += 1
            offset += size
        with assembly.temporary.open("wb") as output:
            output.truncate(offset)
        return assembly

    def extract(self, chunk: str, wanted: dict[str, Places], target: Path) -> None:
        """Takes from `wanted` what it has written, and names the files that the rest costs."""
        scratch = temporary_in(target)
        cause = "it is missing there, or has the wrong hash"
        try:
            for content, data in self.contents(chunk, chunk in wanted):
                if content in wanted and self.write(content, data, wanted[content], scratch):
                    del wanted[content]
        except DAMAGE as error:
            cause = explain(error)
        scratch.unlink(missing_ok=True)
        lost = {file.path for places in wanted.values() for file in places.files}
        lost |= {piece.assembly.file.path for places in wanted.values() for piece in places.pieces}
        for path in sorted(lost):
            print(f"{str(path)!r} was not restored from chunks/{chunk}: {cause}", file=sys.stderr)

    def restore(self, snapshot_name: str, target: Path) -> bool:
        snapshot = json.load(self.open(f"snapshots/{snapshot_name}"))
        attributes = Attributes()
        try:
            if "ariusRun" in snapshot:
                attributes = self.attributes(snapshot["ariusRun"]["attributes"], target)
        except DAMAGE as error:
            print(
                f"odd names keep their stand-ins, and split files lose their times: {explain(error)}", file=sys.stderr
            )
        files = list(self.files(snapshot["rootHash"], target, attributes))
        target.mkdir(mode=0o700)
        wanted: dict[str, Places] = defaultdict(Places)
        assemblies = []
        for file in files:
            if file.is_split:
                assemblies.append(self.begin_assembly(file, target, wanted))
            else:
                wanted[file.content].files.append(file)
        chunks: dict[str, dict[str, Places]] = defaultdict(dict)
        for content, places in wanted.items():
            chunks[self.chunk_of(content)][content] = places
        for chunk, contents in chunks.items():
            self.extract(chunk, contents, target)
        for assembly in assemblies:
            if assembly.missing:
                assembly.temporary.unlink()
            else:
                give_name(assembly.temporary, assembly.file)
        return not any(chunks.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("snapshot", nargs="?")
    parser.add_argument("target", nargs="?", type=Path)
    parser.add_argument("--secret-file", type=Path, help="holds the recovery key or the passphrase")
    arguments = parser.parse_args()
    if arguments.snapshot and not arguments.target:
        parser.error("give the folder to restore into")
    snapshots = sorted(arguments.folder.glob("snapshots/*"))
    if not snapshots:
        raise ValueError(f"{arguments.folder} has no snapshots; give the folder that holds snapshots/ and chunks/")
    if arguments.snapshot and arguments.snapshot not in (path.name for path in snapshots):
        raise ValueError(f"no snapshot is named {arguments.snapshot!r}; give only the folder to list them")
    if arguments.target and arguments.target.exists():
        raise ValueError(f"{arguments.target} exists; give a new folder to restore into")
    secret = b""
    if any(path.read_bytes().startswith(b"ArGCM1") for path in snapshots):
        if arguments.secret_file:
            typed = arguments.secret_file.read_text("utf-8-sig").removesuffix("\n")
        else:
            typed = getpass.getpass("Recovery key or passphrase: ")
        secret = unwrap(arguments.folder, typed.encode())
    repository = Repository(arguments.folder, secret)
    if arguments.snapshot:
        return 0 if repository.restore(arguments.snapshot, arguments.target) else 1
    for path in snapshots:
        snapshot = json.load(repository.open(f"snapshots/{path.name}"))
        print(f"{path.name}  job {snapshot.get('ariusRun', {}).get('job')!r}  {snapshot['fileCount']} files")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except DAMAGE as failure:
        sys.exit(f"recover.py: {explain(failure)}")
