// The page formats numbers itself, for axes and frames. Its output must match the command's.
import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { formatCount, formatSize, formatTime } from "../../reporter/tool/viewer/assets/format.js";
import { tempDirectory, root, runShell } from "./harness.mjs";

const PRINTER_SOURCE = `#include "shared/core/units.h"
#include <stdio.h>
int main(void) {
    for (double n; scanf("%lf", &n) == 1;)
        printf("%s|%s|%s\\n", format_size(n).text, format_count(n).text, format_duration(n).text);
}`;

after(() => rmSync(tempDirectory, { recursive: true }));

test("sizes, counts and times are formatted as in the command", () => {
  const powers = [1, 2, 3, 4].flatMap((power) => [1000 ** power, 1024 ** power]);
  const boundaries = [60e9, 3600e9, ...powers];
  const values = [
    ...boundaries.flatMap((boundary) => [boundary - 1, boundary, Math.floor(boundary * 0.99995)]),
    ...Array.from({ length: 300 }, (_, i) => Math.floor(1.11 ** i) - 1),
  ];
  const core = `'${root}/reporter/shared/core'`;
  writeFileSync(join(tempDirectory, "printer.c"), PRINTER_SOURCE);
  const compile = `$('${root}/scripts/compiler') -std=gnu23 -I ${core}/../..`;
  runShell(`${compile} -o printer printer.c ${core}/units.c ${core}/keywords.c ${core}/error.c`);
  const formatters = [formatSize, formatCount, formatTime];
  const expected = runShell(`echo ${values.join(" ")} | ./printer`);
  const lines = values.map((value) => formatters.map((format) => format(value)).join("|"));
  assert.deepEqual(lines, expected.trim().split("\n"));
});
