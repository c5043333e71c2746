"""`julia_parts.py PREFIX NODES METADATA`: writes the parts of a Julia heap snapshot, with three
edges per node from scattered sources. METADATA is the metadata file of any other snapshot."""

import json
import pathlib
import struct
import sys

prefix, node_count = sys.argv[1], int(sys.argv[2])
names = [b"name %d" % i for i in range(node_count // 10)]
metadata = json.loads(pathlib.Path(sys.argv[3]).read_text())
metadata["snapshot"].update(node_count=node_count, edge_count=3 * node_count)
node, edge = struct.Struct("<B4QB"), struct.Struct("<B3Q")
parts = {
    "metadata.json": [json.dumps(metadata).encode()],
    "strings": (struct.pack("<Q", len(name)) + name for name in names),
    "nodes": (node.pack(1, i // 10, 64 * i, 48, 0, 0) for i in range(node_count)),
    "edges": (edge.pack(3, i // 30, i * 7919 % node_count, i // 3)
              for i in range(3 * node_count)),
}
for suffix, records in parts.items():
    with open(f"{prefix}.{suffix}", "wb") as part:
        part.writelines(records)
