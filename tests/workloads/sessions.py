"""An asyncio server on loopback that leaks each request, and its clients.

The first argument is the number of requests. With a second, the server then prints a line and
waits for a line on standard input, and repeats both until that ends.
"""
import asyncio
import json
import sys

CLIENT_COUNT = 4
sessions = []


async def handle_connection(reader, writer):
    while line := await reader.readline():
        request = json.loads(line)  # leak
        sessions.append(request)
        writer.write(b"%d\n" % len(request["items"]))
    writer.close()


async def send_requests(port, request_count):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for i in range(request_count):
        items = [f"item-{i}-{k}" for k in range(40)]
        writer.write(json.dumps({"items": items}).encode() + b"\n")
        await reader.readline()
    writer.close()


async def main(request_count, is_interactive):
    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    while True:
        await asyncio.gather(*(send_requests(port, request_count // CLIENT_COUNT)
                               for _ in range(CLIENT_COUNT)))
        print(len(sessions), flush=True)
        if not is_interactive or not sys.stdin.readline():
            break


asyncio.run(main(int(sys.argv[1]), len(sys.argv) > 2))
