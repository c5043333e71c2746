/* The ncurses interface of `heaptap top`. */
#pragma once
#include "tool/top/state.h"

/* Displays `top`, which must have a snapshot, and refreshes it until the user quits or `count`
 * snapshots were shown (0: no limit). Returns false if ncurses cannot initialize the terminal. */
bool top_screen_run(struct top *top, uint64_t count);
