#!/usr/bin/env python3
"""A planner of one's own: puts a file on two blank cartridges of a node, and reads it back.

    own_planner.py HOST:PORT TLS_FOLDER FILE BARCODE BARCODE

It takes the node over, so any other planner is refused from then on. Its key is thrown away.
"""

import hmac
import http.client
import json
import os
import socket
import ssl
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any
PUT_BYTES = 8 * 65536


class Node:
    """The control plane."""

    def __init__(self, address: str, tls: Path) -> None:
        self.address, self.epoch = address, 1
        self.context = ssl.create_default_context(cafile=tls / "ca.pem")
        self.context.load_cert_chain(tls / "planner.pem", tls / "planner.key")
        self.health = self.call("GET", "/v1/health")
        self.epoch = self.health["epoch"] + 1

    def call(self, method: str, path: str, body: Json = None) -> Json:
        connection = http.client.HTTPConnection("node.entail")
        connection.sock = dial(self.address, "node.entail", self.context)
        text = None if body is None else json.dumps(body)
        connection.request(
            method, path, text, {"entail-epoch": str(self.epoch), "content-type": "application/json"}
        )
        response = connection.getresponse()
        answer = json.loads(response.read() or "null")
        connection.close()
        if response.status >= 400:
            sys.exit(f"{method} {path}: {answer['error']}")
        return answer

    def run(self, work: Json) -> Iterator[Json]:
        """Yields a wave's events, and last its outcome."""
        path = f"/v1/waves/{os.urandom(16).hex()}"
        state = self.call("PUT", path, work)
        while state["outcome"] is None:
            self.call("POST", f"{path}/lease")
            state = self.call("GET", f"{path}?after={state['next']}&wait_ms=200")
            yield from state["events"]
        if "failed" in state["outcome"]:
            sys.exit(state["outcome"]["failed"]["message"])
        yield state["outcome"]


class Stream:
    """A data stream. A message is two lengths, a head in JSON, and data."""

    def __init__(self, ticket: Json) -> None:
        context = ssl.create_default_context(cadata=ticket["authority"])
        self.line = dial(ticket["address"], ticket["server"], context).makefile("rwb")
        self.send({"hello": {"secret": ticket["secret"], "holder": os.urandom(16).hex(), "received": 0}})
        self.receive()

    def send(self, head: Json, data: bytes = b"") -> None:
        text = json.dumps(head).encode()
        self.line.write(struct.pack("<II", len(text), len(data)) + text + data)
        self.line.flush()

    def receive(self) -> tuple[Json, bytes]:
        while True:
            head_bytes, data_bytes = struct.unpack("<II", self.line.read(8))
            head, data = json.loads(self.line.read(head_bytes)), self.line.read(data_bytes)
            if "failed" in head:
                sys.exit(head["failed"]["message"])
            if head != "ping":
                return head, data


def dial(address: str, name: str, context: ssl.SSLContext) -> ssl.SSLSocket:
    host, port = address.rsplit(":", 1)
    return context.wrap_socket(
        socket.create_connection((host.strip("[]"), int(port)), 60), server_hostname=name
    )


def object_key(root: bytes, part: Json) -> bytes:
    """Walks the key tree from its root to the object's leaf. Each step is one block of HKDF-Expand."""
    for turn in f"{int(part['leaf'], 16):0128b}":
        root = hmac.digest(root, b"entail tree" + bytes([int(turn), 1]), "sha256")
    return hmac.digest(root, b"entail object" + bytes.fromhex(part["object"]) + b"\x01", "sha256")


def stage(node: Node, root: bytes, content: bytes) -> tuple[Json, list[Json]]:
    """Has the node seal one object. Returns where that lies in its strand, and the strand's tiles."""
    first = "00" * 16
    tree = {
        "archive": node.health["archive"]["archive"],
        "nodes": [{"depth": 0, "first": first, "secret": list(root)}],
    }
    events = node.run({"ingest": {"lease": {"tree": tree, "first": first, "spent": 0}, "compression": "Off"}})
    stream, parts = Stream(next(events)["ticket"]["ticket"]), []
    for start in range(0, len(content), PUT_BYTES):
        data = content[start : start + PUT_BYTES]
        stream.send({"put": [{"bytes": len(data), "ends_object": start + PUT_BYTES >= len(content)}]}, data)
        parts += stream.receive()[0]["sealed"]
    stream.send("end")
    return parts[0], [event["staged"] for event in events if "staged" in event]


def main(address: str, tls: str, file: str, *barcodes: str) -> None:
    node, root, content = Node(address, Path(tls)), os.urandom(32), Path(file).read_bytes()
    if not 0 < len(content) <= 60 << 20:
        sys.exit("the file must be 1 byte to 60 MiB, to fit one xorb")
    block_size = node.health["archive"]["block_size"]
    part, tiles = stage(node, root, content)

    xorb_bytes, stripe_id = sum(tile["bytes"] for tile in tiles), os.urandom(16).hex()
    table = [{"strand": part["strand"], "range": {"start": 0, "end": xorb_bytes}}]
    stripe = {"id": stripe_id, "code": [1, 1], "xorbs": [table], "digests": [], "anchors": []}
    volumes = [{"barcode": barcode, "label": os.urandom(16).hex()} for barcode in barcodes]
    mounts = [
        {"volume": volume, "end_block": 0, "last_index": None, "fragments": [{"stripe": 0, "member": member}]}
        for member, volume in enumerate(volumes)
    ]
    stripes = [{"stripe": stripe, "tiles": [tiles, []]}]
    *_, outcome = node.run(
        {"write": {"block_size": block_size, "stripes": stripes, "mounts": mounts, "sources": []}}
    )
    node.call("POST", "/v1/release", tiles)
    passes = [each.get("Ok") or sys.exit(each["Err"]["message"]) for each in outcome["written"]["passes"]]

    fragment = {
        "volume": 0,
        "block": passes[0]["blocks"][0],
        "bytes": xorb_bytes,
        "stripe": stripe_id,
        "member": 0,
    }
    piece = {
        "start": 0,
        "chunks": part["chunks"],
        "object": part["object"],
        "key": list(object_key(root, part)),
    }
    piece |= {"tag": 0, "offset": 0, "window": {"start": 0, "end": len(content)}}
    target = {
        "stream": 0,
        "terms": [{"fragment": fragment, "coefficient": 1}],
        "pieces": [piece],
        "bytes": None,
    }
    wave = {"block_size": block_size, "ordered": False, "volumes": volumes, "targets": [target]}
    recalled = bytearray(len(content))
    for event in node.run({"read": {"wave": wave, "streams": 1}}):
        if "ticket" in event:
            stream, frames = Stream(event["ticket"]["ticket"]), 0
            while (message := stream.receive())[0] != "end":
                head, data = message
                for _tag, offset, length in head["frame"]:
                    recalled[offset : offset + length], data = data[:length], data[length:]
                frames += 1
                stream.send({"received": frames})
    if recalled != content:
        sys.exit("what came back is not what was sent")
    list(node.run("park"))
    print(f"{len(content)} bytes went to {' and '.join(barcodes)}, and came back")


if __name__ == "__main__":
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    main(*sys.argv[1:])
