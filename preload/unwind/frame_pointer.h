/* Steps by the frame pointer, for code that has no call frame information. In such code the frame
 * pointer normally addresses a frame record: the caller's frame pointer, then the return address.
 */
#pragma once
#include "preload/unwind/unwinder.h"

/* For code that is known to have a frame record: replaces `registers` with the caller's, unless the
 * record is not readable. The stack pointer may decrease. */
bool frame_pointer_step(struct unwinder *unwinder, struct unwind_registers *registers);
/* The same for Go code. `calls_c`: the frame's callee is not Go code. */
bool frame_pointer_step_in_go(struct unwinder *unwinder, struct unwind_registers *registers,
                              bool calls_c);
/* For unknown code, whose frame pointer may be any value. Returns the number of frame records that
 * lead from `frame` to a call in a module, or 0 if they do not. A function that has no record makes
 * these steps skip frames. */
uint32_t frame_pointer_count_inferred_steps(struct unwinder *unwinder,
                                            const struct unwind_registers *frame);
/* Unless ARCH_FRAME_RECORD_ENDS_AT_CFA, a step yields only a lower bound of the stack pointer. This
 * corrects it for a frame that has `rule`. Returns false if `rule` cannot be applied. */
bool frame_pointer_recover_sp(uint32_t rule, struct unwind_registers *registers);
