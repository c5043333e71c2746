/* The process flags that let a reader tell a gap in a trace from an expected absence. */
#pragma once
#include "shared/core/settings.h"

/* Call it before heaptap maps its own memory. */
uint32_t coverage_flags_compute(const struct settings *settings);
