/* Tables that the linker gathers, so that a new command or format is one new file.
 *
 *     static const struct exporter csv = {...};
 *     REGISTER(exporter, csv);
 *
 * The header that defines `struct exporter` says REGISTRY(exporter). Order is unspecified. */
#pragma once

#define REGISTRY(type)                                                                \
    extern const struct type *const type##_first[] __asm__("__start_heaptap_" #type); \
    extern const struct type *const type##_end[] __asm__("__stop_heaptap_" #type)

#define REGISTER(type, entry)                                                               \
    [[gnu::used,                                                                            \
      gnu::section("heaptap_" #type)]] static const struct type *const entry##_registered = \
        &(entry)

/* Loops with `cursor` pointing at a pointer to each entry. */
#define FOR_REGISTERED(type, cursor) \
    for (const struct type *const *(cursor) = type##_first; (cursor) != type##_end; (cursor)++)
