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
from datetime import datetime
from pathlib import Path
from typing import IO
from urllib.parse import unquote_to_bytes

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

DAMAGE = (OSError, ValueError, InvalidTag, struct.error, tarfile.TarError, zstandard.ZstdError)
Place = tuple[Path, float]  # A file's path and its mtime.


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
            salt, nonce, sealed = (bytes.fromhex(key[field]) for field in ("salt", "nonce", "sealed"))
            argon2 = Argon2id(
                salt=salt, length=32, iterations=cost["passes"], lanes=cost["lanes"], memory_cost=cost["memoryKib"]
            )
            return AESGCM(argon2.derive(typed)).decrypt(nonce, sealed, bytes.fromhex(key["config"]["id"]))
        except (*DAMAGE, KeyError):
            continue
    raise ValueError("wrong passphrase, or damaged keys; try the recovery key")


class Envelope:
    """Decrypts a body, one block for each read."""

    def __init__(self, body: IO[bytes], secret: bytes) -> None:
        magic, salt, iterations, self.counter, self.nonce = struct.unpack("<6s16sII8s", body.read(38))
        if magic != b"ArGCM1" or not 0 < iterations <= 10_000_000:
            raise ValueError("not an ArGCM1 envelope: unencrypted, damaged, or written by Arius 5")
        self.body, self.block = body, 0
        self.cipher = AESGCM(hashlib.pbkdf2_hmac("sha256", secret, salt, iterations))

    def read(self, _size: int) -> bytes:
        (length,) = struct.unpack("<I", self.body.read(4))
        nonce = struct.pack("<I", self.counter ^ self.block) + self.nonce
        self.block += 1
        return self.cipher.decrypt(nonce, self.body.read(min(length, 65536) + 16), None)


class Repository:
    def __init__(self, folder: Path, secret: bytes) -> None:
        self.folder, self.secret = folder, secret
        self.shards: dict[str, dict[str, str]] = {}

    def open(self, name: str) -> IO[bytes]:
        body = (self.folder / name).open("rb")
        return zstandard.ZstdDecompressor().stream_reader(Envelope(body, self.secret) if self.secret else body)

    def lines(self, name: str, named_by_hash: bool = False) -> list[str]:
        text = self.open(name).read()
        if named_by_hash and not name.endswith(hashlib.sha256(self.secret + text).hexdigest()):
            raise ValueError(f"{name} has the wrong hash")
        return [line for line in re.split("\r*\n", text.decode()) if line]

    def true_names(self, attributes: str) -> dict[str, str]:
        """Each name, by the SHA-256 that its stand-in would quote."""
        names = {}
        for segment in self.lines(f"arius-run/attributes/{attributes}", True):
            for line in self.lines(f"arius-run/attributes/{segment[:64]}", True):
                name = unquote_to_bytes(line.split(" ")[7].rpartition("/")[2])
                names[hashlib.sha256(name).hexdigest()] = os.fsdecode(name)
        return names

    def files(self, tree: str, folder: Path, true_names: dict[str, str]) -> Iterator[tuple[str, Place]]:
        for line in self.lines(f"filetrees/{tree}", True):
            digest, kind, rest = line.split(" ", 2)
            _, modified, name = rest.split(" ", 2) if kind == "F" else ("", "", rest[:-1])
            if stand_in := re.fullmatch(r".*~([0-9a-f]{64})\.arius-run", name):
                name = true_names.get(stand_in[1], name)
            if name in ("", ".", "..") or "/" in name:
                raise ValueError(f"filetrees/{tree} has the name {name!r}")
            if kind == "F":
                to_microseconds = re.sub(r"(\.\d{6})\d+", r"\1", modified)
                yield digest, (folder / name, datetime.fromisoformat(to_microseconds).timestamp())
            else:
                yield from self.files(digest, folder / name, true_names)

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
            tar = tarfile.open(fileobj=plain, mode="r|")
            yield from ((member.name, data) for member in tar if (data := tar.extractfile(member)))

    def write(self, content: str, data: IO[bytes], places: list[Place], scratch: Path) -> bool:
        """Says whether the bytes had their hash. If not, no file gets them."""
        digest = hashlib.sha256(self.secret)
        with scratch.open("wb") as output:
            while piece := data.read(1 << 20):
                digest.update(piece)
                output.write(piece)
        if digest.hexdigest() != content:
            return False
        for left, (path, mtime) in reversed(list(enumerate(places))):
            path.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copyfile if left else os.rename)(scratch, path)
            os.utime(path, (mtime, mtime))
        return True

    def restore(self, snapshot_name: str, target: Path) -> bool:
        snapshot = json.load(self.open(f"snapshots/{snapshot_name}"))
        true_names: dict[str, str] = {}
        try:
            true_names = self.true_names(snapshot["ariusRun"]["attributes"]) if "ariusRun" in snapshot else {}
        except DAMAGE as error:
            print(f"odd names keep their stand-ins: {explain(error)}", file=sys.stderr)
        chunks: dict[str, dict[str, list[Place]]] = defaultdict(lambda: defaultdict(list))
        for content, place in self.files(snapshot["rootHash"], target, true_names):
            chunks[self.chunk_of(content)][content].append(place)
        target.mkdir(mode=0o700)
        scratch = target / f".recover-{os.urandom(8).hex()}"
        for chunk, wanted in chunks.items():
            cause = "it is missing there, or has the wrong hash"
            try:
                for content, data in self.contents(chunk, chunk in wanted):
                    if content in wanted and self.write(content, data, wanted[content], scratch):
                        del wanted[content]
            except DAMAGE as error:
                cause = explain(error)
            scratch.unlink(missing_ok=True)
            for path, _ in (place for places in wanted.values() for place in places):
                print(f"{str(path)!r} was not restored from chunks/{chunk}: {cause}", file=sys.stderr)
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
