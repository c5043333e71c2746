/* The entry points of jemalloc 5.4, gperftools, Google's TCMalloc and mimalloc 1 to 3.7, other than
 * those that hooks/malloc.c exports. tests/cli/allocators.bats compares them with the exports of
 * the installed libraries.
 *
 * A row is X(OPERATION, name, expressions...). In an expression, a to e are the arguments, `result`
 * is the return value and `block` is the new block. allocator_hooks.c defines the operations:
 *
 *   ALLOCATE          size, contents, and optionally the usable size that the caller is given
 *   ALLOCATE_INDIRECT size; stores the block in *a, like posix_memalign
 *   DUPLICATE         the block, and its size; both are known only after the call
 *   RESOLVE_PATH      the caller's buffer; allocates if that is NULL, like realpath
 *   REALLOCATE        the old block, size, and optionally the usable size
 *   RESIZE            the old block, the new block, its size, and whether the old one is replaced
 *   RESIZE_IN_PLACE   the row of sallocx; returns the new size of a, like xallocx
 *   FREE              nothing; frees a
 *   QUERY_SIZE        nothing; returns the usable size of a
 *   DESTROY           a function that records the frees of all blocks that a owns
 *   CALL_ONLY         nothing; not hooked, but called by another hook */
#pragma once

/* clang-format off */
#define NEW_OPERATORS(X, name, suffix) \
    X(ALLOCATE, name##suffix, a, UNDEFINED) \
    X(ALLOCATE, name##RKSt9nothrow_t##suffix, a, UNDEFINED) \
    X(ALLOCATE, name##St11align_val_t##suffix, a, UNDEFINED) \
    X(ALLOCATE, name##St11align_val_tRKSt9nothrow_t##suffix, a, UNDEFINED)

#define DELETE_OPERATORS(X, name) \
    X(FREE, name) X(FREE, name##m) X(FREE, name##RKSt9nothrow_t) X(FREE, name##St11align_val_t) \
    X(FREE, name##mSt11align_val_t) X(FREE, name##St11align_val_tRKSt9nothrow_t)

/* With Google's additions: a hint of how often the block is accessed, and a returned size. */
#define ALL_NEW_OPERATORS(X, prefix) \
    NEW_OPERATORS(X, prefix##_Znwm,) NEW_OPERATORS(X, prefix##_Znwm, 12__hot_cold_t) \
    NEW_OPERATORS(X, prefix##_Znam,) NEW_OPERATORS(X, prefix##_Znam, 12__hot_cold_t) \
    SIZE_RETURNING_OPERATORS(X, prefix##__size_returning_new,)

#define SIZE_RETURNING_OPERATORS(X, name, suffix) \
    X(ALLOCATE, name##suffix, a, UNDEFINED, result.size) \
    X(ALLOCATE, name##_hot_cold##suffix, a, UNDEFINED, result.size) \
    X(ALLOCATE, name##_aligned##suffix, a, UNDEFINED, result.size) \
    X(ALLOCATE, name##_aligned_hot_cold##suffix, a, UNDEFINED, result.size)

#define PREFIXED_C_FUNCTIONS(X, prefix) \
    X(ALLOCATE, prefix##malloc, a, UNDEFINED) X(ALLOCATE, prefix##calloc, a * b, ZERO) \
    X(REALLOCATE, prefix##realloc, a, b) X(ALLOCATE, prefix##memalign, b, UNDEFINED) \
    X(ALLOCATE, prefix##valloc, a, UNDEFINED) \
    X(ALLOCATE, prefix##pvalloc, round_up_to_page(a), UNDEFINED)

#define PREFIXED_POSIX_FUNCTIONS(X, prefix) \
    PREFIXED_C_FUNCTIONS(X, prefix) X(ALLOCATE_INDIRECT, prefix##posix_memalign, c) \
    X(ALLOCATE, prefix##aligned_alloc, b, UNDEFINED) \
    X(REALLOCATE, prefix##reallocarray, a, multiply_saturating(b, c))

/* The BSD functions, which mimalloc has with and without its prefix. */
#define BSD_FUNCTIONS(X, prefix) \
    X(RESIZE, prefix##reallocf, a, result.value, b, true) \
    X(RESIZE, prefix##reallocarr, load_word(a), load_word(a), b * c, (int)result.value == 0) \
    X(FREE, prefix##cfree) X(QUERY_SIZE, prefix##malloc_size)

#define STRING_FUNCTIONS(X, prefix) \
    X(DUPLICATE, prefix##strdup, result.value, strlen(block) + 1) \
    X(DUPLICATE, prefix##strndup, result.value, strlen(block) + 1)

#define COMMON_ENTRY_POINTS(X) \
    ALL_NEW_OPERATORS(X,) DELETE_OPERATORS(X, _ZdlPv) DELETE_OPERATORS(X, _ZdaPv) \
    X(FREE, free_sized) X(FREE, free_aligned_sized) X(FREE, vfree) \
    BSD_FUNCTIONS(X,) STRING_FUNCTIONS(X,) \
    PREFIXED_C_FUNCTIONS(X, __libc_) X(FREE, __libc_free) X(FREE, __libc_cfree) \
    X(ALLOCATE_INDIRECT, __posix_memalign, c)

#define JEMALLOC_ENTRY_POINTS(X, prefix) \
    X(ALLOCATE, prefix##mallocx, a, b & MALLOCX_ZERO ? ZERO : UNDEFINED) \
    X(REALLOCATE, prefix##rallocx, a, b) X(FREE, prefix##dallocx) X(FREE, prefix##sdallocx) \
    X(QUERY_SIZE, prefix##sallocx) X(RESIZE_IN_PLACE, prefix##xallocx, prefix##sallocx)

#define STANDARD_FUNCTIONS(X, prefix) \
    PREFIXED_POSIX_FUNCTIONS(X, prefix) X(FREE, prefix##free) \
    X(QUERY_SIZE, prefix##malloc_usable_size)

/* For allocators that are linked into the executable. The prefix builtin_ stands for none, and je_
 * for any of jemalloc's. Redis adds the functions that also return the usable size. */
#define BUILTIN_ENTRY_POINTS(X) \
    STANDARD_FUNCTIONS(X, builtin_) STANDARD_FUNCTIONS(X, je_) JEMALLOC_ENTRY_POINTS(X, je_) \
    X(FREE, je_free_sized) X(FREE, je_free_aligned_sized) X(FREE, je_free_with_usize) \
    X(ALLOCATE, je_malloc_with_usize, a, UNDEFINED, load_word(b)) \
    X(ALLOCATE, je_calloc_with_usize, a * b, ZERO, load_word(c)) \
    X(REALLOCATE, je_realloc_with_usize, a, b, load_word(d)) \
    X(REALLOCATE, TCMallocInternalReallocArray, a, multiply_saturating(b, c))

#define GPERFTOOLS_OPERATORS(X, new, delete) \
    X(ALLOCATE, new, a, UNDEFINED) X(ALLOCATE, new##_nothrow, a, UNDEFINED) \
    X(ALLOCATE, new##_aligned, a, UNDEFINED) X(ALLOCATE, new##_aligned_nothrow, a, UNDEFINED) \
    X(FREE, delete) X(FREE, delete##_nothrow) X(FREE, delete##_sized) X(FREE, delete##_aligned) \
    X(FREE, delete##_aligned_nothrow) X(FREE, delete##_sized_aligned)

#define GPERFTOOLS_ENTRY_POINTS(X) \
    PREFIXED_C_FUNCTIONS(X, tc_) X(ALLOCATE_INDIRECT, tc_posix_memalign, c) \
    X(ALLOCATE, tc_malloc_skip_new_handler, a, UNDEFINED) X(QUERY_SIZE, tc_malloc_size) \
    X(FREE, tc_free) X(FREE, tc_cfree) X(FREE, tc_free_sized) X(FREE, tc_free_aligned_sized) \
    GPERFTOOLS_OPERATORS(X, tc_new, tc_delete) GPERFTOOLS_OPERATORS(X, tc_newarray, tc_deletearray)

/* Clang's -fsanitize=alloc-token calls the functions with a token in their name. */
#define TCMALLOC_ENTRY_POINTS(X) \
    SIZE_RETURNING_OPERATORS(X, tcmalloc_size_returning_operator_new, _nothrow) \
    SIZE_RETURNING_OPERATORS(X, tcmalloc_size_returning_operator_new,) \
    X(ALLOCATE, alloc_at_least, a, UNDEFINED, result.size) \
    X(ALLOCATE, aligned_alloc_at_least, b, UNDEFINED, result.size) \
    ALL_NEW_OPERATORS(X, __alloc_token_0_) PREFIXED_POSIX_FUNCTIONS(X, __alloc_token_0_) \
    ALL_NEW_OPERATORS(X, __alloc_token_1_) PREFIXED_POSIX_FUNCTIONS(X, __alloc_token_1_)

#define ALIGNED_VARIANTS(X, operation, name, suffix, ...) \
    X(operation, name##_aligned##suffix, __VA_ARGS__) \
    X(operation, name##_aligned_at##suffix, __VA_ARGS__)
#define ALL_VARIANTS(X, operation, name, suffix, ...) \
    X(operation, name##suffix, __VA_ARGS__) ALIGNED_VARIANTS(X, operation, name, suffix, __VA_ARGS__)

/* What mimalloc has for the default heap, and with a heap as an additional first argument. p to s
 * are the other arguments. A version lacks some of these combinations. */
#define MIMALLOC_HEAP_FUNCTIONS(X, prefix, p, q, r, s) \
    ALIGNED_VARIANTS(X, ALLOCATE, prefix##malloc,, p, UNDEFINED) \
    ALL_VARIANTS(X, ALLOCATE, prefix##zalloc,, p, ZERO) \
    ALIGNED_VARIANTS(X, ALLOCATE, prefix##calloc,, (p) * (q), ZERO) \
    ALIGNED_VARIANTS(X, REALLOCATE, prefix##realloc,, p, q) \
    ALL_VARIANTS(X, REALLOCATE, prefix##rezalloc,, p, q) \
    ALL_VARIANTS(X, REALLOCATE, prefix##rezalloc, _sized, p, r) \
    ALL_VARIANTS(X, REALLOCATE, prefix##recalloc,, p, multiply_saturating(q, r)) \
    /* With a heap, one of these has seven arguments. */ \
    ALL_VARIANTS(X, RESIZE, prefix##recalloc, _sized, p, result.value, multiply_saturating(r, s), \
                 result.value || !(r) || !(s)) \
    X(ALLOCATE, prefix##mallocn, (p) * (q), UNDEFINED) \
    X(REALLOCATE, prefix##reallocn, p, multiply_saturating(q, r)) \
    X(ALLOCATE, prefix##malloc_small, p, UNDEFINED) X(ALLOCATE, prefix##zalloc_small, p, ZERO) \
    X(ALLOCATE, prefix##malloc_reserve, p, UNDEFINED) X(ALLOCATE, prefix##zalloc_reserve, p, ZERO) \
    X(ALLOCATE, prefix##wmalloc_small, (p) * sizeof(size_t), UNDEFINED) \
    X(ALLOCATE, prefix##wzalloc_small, (p) * sizeof(size_t), ZERO) \
    STRING_FUNCTIONS(X, prefix) \
    X(RESOLVE_PATH, prefix##realpath, q)

#define MIMALLOC_EXPLICIT_HEAP_FUNCTIONS(X, prefix) \
    MIMALLOC_HEAP_FUNCTIONS(X, prefix, b, c, d, e) \
    X(ALLOCATE, prefix##malloc, b, UNDEFINED) X(ALLOCATE, prefix##calloc, b * c, ZERO) \
    X(REALLOCATE, prefix##realloc, b, c) X(RESIZE, prefix##reallocf, b, result.value, c, true) \
    X(ALLOCATE, prefix##alloc_new, b, UNDEFINED) X(ALLOCATE, prefix##alloc_new_n, b * c, UNDEFINED) \
    X(ALLOCATE, prefix##alloc_new_nothrow, b, UNDEFINED)

#define MIMALLOC_ENTRY_POINTS(X) \
    PREFIXED_POSIX_FUNCTIONS(X, mi_) BSD_FUNCTIONS(X, mi_) \
    MIMALLOC_HEAP_FUNCTIONS(X, mi_, a, b, c, d) \
    MIMALLOC_EXPLICIT_HEAP_FUNCTIONS(X, mi_heap_) MIMALLOC_EXPLICIT_HEAP_FUNCTIONS(X, mi_theap_) \
    X(ALLOCATE, mi_new, a, UNDEFINED) X(ALLOCATE, mi_new_nothrow, a, UNDEFINED) \
    X(ALLOCATE, mi_new_aligned, a, UNDEFINED) X(ALLOCATE, mi_new_aligned_nothrow, a, UNDEFINED) \
    X(ALLOCATE, mi_new_n, a * b, UNDEFINED) X(REALLOCATE, mi_new_realloc, a, b) \
    X(REALLOCATE, mi_new_reallocn, a, multiply_saturating(b, c)) \
    X(ALLOCATE, mi_heap_try_new, b, UNDEFINED) \
    X(ALLOCATE, mi_umalloc, a, UNDEFINED, load_word(b)) \
    X(ALLOCATE, mi_umalloc_small, a, UNDEFINED, load_word(b)) \
    X(ALLOCATE, mi_umalloc_aligned, a, UNDEFINED, load_word(c)) \
    X(ALLOCATE, mi_uzalloc, a, ZERO, load_word(b)) \
    X(ALLOCATE, mi_uzalloc_small, a, ZERO, load_word(b)) \
    X(ALLOCATE, mi_uzalloc_aligned, a, ZERO, load_word(c)) \
    X(ALLOCATE, mi_ucalloc, a * b, ZERO, load_word(c)) \
    X(REALLOCATE, mi_urealloc, a, b, load_word(d)) \
    X(REALLOCATE, mi_urealloc_aligned, a, b, load_word(e)) \
    X(REALLOCATE, mi_aligned_recalloc, a, multiply_saturating(b, c)) \
    X(REALLOCATE, mi_aligned_offset_recalloc, a, multiply_saturating(b, c)) \
    X(RESIZE, mi_expand, a, a, b, result.value) X(RESIZE, mi__expand, a, a, b, result.value) \
    /* The parameters of these two differ between versions. */ \
    X(DUPLICATE, _aligned_malloc, result.value, CALL(mi_usable_size, block)) \
    X(DUPLICATE, mi_wcsdup, result.value, CALL(mi_usable_size, block)) \
    X(DUPLICATE, mi_mbsdup, result.value, strlen(block) + 1) \
    X(DUPLICATE, mi_dupenv_s, (int)result.value ? 0 : load_word(a), strlen(block) + 1) \
    X(FREE, mi_free) X(FREE, mi_ufree) X(FREE, mi_free_aligned) X(FREE, mi_free_aligned_sized) \
    X(FREE, mi_free_size) X(FREE, mi_free_size_aligned) \
    X(FREE, mi_free_sized) X(FREE, mi_free_sized_aligned) \
    X(FREE, mi_free_small) X(FREE, mi_free_small_nonnull) \
    X(FREE, mi_free_small_local) X(FREE, mi_free_small_local_nonnull) \
    X(QUERY_SIZE, mi_usable_size) X(QUERY_SIZE, mi_malloc_usable_size) \
    X(CALL_ONLY, mi_heap_visit_blocks) X(CALL_ONLY, mi_subproc_visit_heaps) \
    X(DESTROY, mi_heap_destroy, record_heap_frees) \
    X(DESTROY, mi_subproc_destroy, record_subprocess_frees)

#define ENTRY_POINTS(X) \
    COMMON_ENTRY_POINTS(X) JEMALLOC_ENTRY_POINTS(X,) GPERFTOOLS_ENTRY_POINTS(X) \
    TCMALLOC_ENTRY_POINTS(X) MIMALLOC_ENTRY_POINTS(X) BUILTIN_ENTRY_POINTS(X)
/* clang-format on */
