/* The heap scan's access to what block_tracking.h has recorded. */
#pragma once
#include "runtime/arch/arch.h"

enum { ZONE_BITS = 26, ZONE_COUNT = 1 << (ARCH_ADDRESS_BITS - ZONE_BITS) };

/* Blocks that libc and the loader allocate for heaptap are roots, not nodes of the graph. */
enum block_owner { OWNER_APPLICATION, OWNER_HEAPTAP, OWNER_COUNT };

void shadow_start(void);
/* False if a block was ever not recorded for lack of memory. */
bool shadow_is_complete(void);
typedef void block_visitor(void *context, uintptr_t start, uint64_t size);
/* Visits each block of `owner` in address order. For the scanner process. */
void shadow_visit_blocks(enum block_owner owner, block_visitor *visit, void *context);
/* The size of the application's block at `start`. */
uint64_t shadow_get_size(uintptr_t start);
bool shadow_is_allocator_page(uintptr_t page);

/* While suspended, threads wait in shadow_begin_realloc. */
void shadow_suspend_reallocs(bool is_suspended);
/* Whether the stopped thread is between shadow_begin_realloc and shadow_end_realloc. */
bool shadow_is_thread_in_realloc(uintptr_t thread_pointer);
