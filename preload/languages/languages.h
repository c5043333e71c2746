/* The table of language runtimes. preload/unwind/language_runtime.h has their interface. */
#pragma once

void languages_start(void);
