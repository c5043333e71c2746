"""A mock of Pyroscope's /ingest on loopback, which enforces the server's default limits.

Writes its port to ./port, and one JSON line per request to ./requests. Each request consumes the
first HTTP status in ./statuses, or gets 200. An error response echoes the Authorization header.
Status 0 closes the connection without a response, and status 1 never responds.
"""

import gzip
import http.server
import json
import os
import pathlib
import re
import urllib.parse


def read_varint(data, offset):
    value = shift = 0
    while True:
        value |= (data[offset] & 0x7F) << shift
        shift += 7
        offset += 1
        if data[offset - 1] < 0x80:
            return value, offset


def read_packed_varints(data):
    offset = 0
    while offset < len(data):
        value, offset = read_varint(data, offset)
        yield value


def parse_message(data):
    fields, offset = {}, 0
    while offset < len(data):
        key, offset = read_varint(data, offset)
        value, offset = read_varint(data, offset)
        if key & 7 == 2:
            value, offset = data[offset:offset + value], offset + value
        fields.setdefault(key >> 3, []).append(value)
    return fields


def summarize_profile(body):
    data = gzip.decompress(body)
    profile = parse_message(data)
    strings = [string.decode() for string in profile[6]]
    assert strings[0] == "" and len(data) <= 2 << 20 and len(profile[2]) <= 16000
    names = {f[1][0]: strings[f[2][0]] for f in map(parse_message, profile[5])}
    outermost = {location[1][0]: names[parse_message(location[4][-1])[1][0]]
                 for location in map(parse_message, profile[4])}
    sites = {}
    for sample in map(parse_message, profile[2]):
        values = list(read_packed_varints(sample[2][0]))
        assert len(values) == len(profile[1])
        site = outermost[next(read_packed_varints(sample[1][0]))]
        sites[site] = [a + b for a, b in zip(sites.get(site, [0] * len(values)), values)]
    types = [strings[parse_message(column)[1][0]] for column in profile[1]]
    return {"types": types, "sites": sites, "time_ns": profile[9][0],
            "functions": sorted(names.values())}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections open, as Pyroscope does

    def do_POST(self):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        service, labels = re.fullmatch(r"([\w./-]+)\{(.*)\}", query["name"]).groups()
        assert query["format"] == "pprof" and int(query["from"]) <= int(query["until"])
        status_file = pathlib.Path("statuses")
        statuses = status_file.read_text().split() if status_file.exists() else []
        status, *rest = statuses or ["200"]
        status_file.write_text(" ".join(rest))
        request = summarize_profile(self.rfile.read(int(self.headers["Content-Length"])))
        request.update(
            status=int(status),
            path=url.path,
            service=service,
            labels=dict(label.split("=", 1) for label in labels.split(",")),
            tenant=self.headers["X-Scope-OrgID"],
            authorization=self.headers["Authorization"],
        )
        with open("requests", "a", encoding="utf-8") as log:
            print(json.dumps(request), file=log)
        if status == "1":
            self.rfile.read()
        if status in ("0", "1"):
            self.close_connection = True
            return
        response = b"" if status == "200" else f"no, {request['authorization']}\n".encode()
        self.send_response(int(status))
        self.send_header("Content-Length", str(len(response)))
        self.end_headers()
        self.wfile.write(response)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    pathlib.Path("port.new").write_text(str(server.server_port))
    os.rename("port.new", "port")
    server.serve_forever()
