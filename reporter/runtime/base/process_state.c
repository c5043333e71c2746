#include "runtime/base/process_state.h"

static _Atomic uint32_t no_generation;
struct tracer tracer = {.generation = &no_generation};
_Atomic bool reporter_needs_poll;
_Atomic uint32_t detected_process_flags;
_Atomic uint32_t heartbeat;
_Atomic uint64_t address_space_bytes;
