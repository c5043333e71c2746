/* Writes the viewer's page, with its style and script inlined. The HTML export inserts its
 * precomputed responses between the two halves. */
#pragma once
#include <stdio.h>

void page_write_start(FILE *out);
void page_write_end(FILE *out);
