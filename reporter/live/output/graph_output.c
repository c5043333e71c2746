#include "live/output/graph_output.h"

#include "live/heap_scan/heap_scan.h"
#include "live/session/session.h"
#include "runtime/base/process_state.h"
#include "shared/encoding/writer.h"

void graph_output_copy_chunks(bool (*write_chunk)(void *context, byte_array *bytes),
                              void *context) {
    byte_array bytes = {};
    bool can_write = true;
    struct event chunk = {};
    for (enum heap_scan_status status; (status = heap_scan_read_chunk(&chunk)) != HEAP_SCAN_DONE;) {
        heartbeat_record_progress();
        if (can_write && status == HEAP_SCAN_CHUNK) {
            bytes.count = 0;
            trace_write_extra_event(&chunk, &bytes);
            can_write = write_chunk(context, &bytes);
        }
        session_run(nullptr, nullptr, SESSION_DRAIN, NO_TIMEOUT);
    }
    array_free(&bytes);
}
