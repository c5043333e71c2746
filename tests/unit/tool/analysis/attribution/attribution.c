/* Tests of function name shortening, and of attribution past wrappers and runtime frames. */
#include "tool/analysis/attribution/attribution.h"
#include "shared/core/function_names.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void names_are_shortened(void **) {
    static const char *const cases[][2] = {
        {"main", "main"},
        {"load config (fast)", "load config (fast)"},
        {"void std::vector<int, std::allocator<int> >::_M_realloc_insert<int const&>(int*) const",
         "std::vector::_M_realloc_insert"},
        {"(anonymous namespace)::Parser::next[abi:cxx11](int)", "Parser::next"},
        {"operator new[](unsigned long)", "operator new[]"},
        {"std::operator<< <char>(std::ostream&, char)", "std::operator<<"},
        {"std::operator+<char, std::allocator<char> >", "std::operator+"},
        {"std::operator<<<std::char_traits<char> >", "std::operator<<"},
        {"std::map<int, int>::operator[]", "std::map::operator[]"},
        {"Box<(1>2)>::operator->() const", "Box::operator->"},
        {"run(int) const::{lambda(int)#1}::operator()(int) const", "run::{lambda#1}::operator()"},
        {"alloc::raw_vec::RawVec<T,A>::grow_one::h0123456789abcdef",
         "alloc::raw_vec::RawVec::grow_one"},
        {"<shop::Cart as core::clone::Clone>::clone", "shop::Cart::clone"},
        {"<T as alloc::string::ToString>::to_string", "alloc::string::ToString::to_string"},
        {"<&mut F as core::ops::FnMut<fn() -> u8>>::call", "core::ops::FnMut::call"},
        {"alloc::slice::<impl [T]>::to_vec", "alloc::slice::to_vec"},
        {"<alloc[1a2b3c4d5e6f]::vec::Vec<u8>>::push::<u8>", "alloc::vec::Vec::push"},
        {"<u8 as <[_]>::to_vec_in::ConvertVec>::to_vec", "<[_]>::to_vec_in::ConvertVec::to_vec"},
        {"<<std::sync::Once>::call<F>::{closure#0} as core::ops::FnOnce>::call_once",
         "std::sync::Once::call::{closure#0}::call_once"},
        {"parse.isra.0.cold", "parse"},
        {"parse(int) [clone .constprop.0]", "parse"},
        {"Shop.start.(fun)", "Shop.start.(fun)"},
        {"vfs_read_[k]", "vfs_read"},
        {"parse.cold", "parse"},
        {"PyList_New.cold", "PyList_New"},
        {"Cache.cold", "Cache.cold"},
        {"main.<locals>._Cache.cold", "main.<locals>._Cache.cold"},
        {"main.<locals>.cold", "main.<locals>.cold"},
        {"List.partition", "List.partition"},
        {"Shop.part.total", "Shop.part.total"},
    };
    struct model *model = model_new();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint32_t name = function_name_shorten(model, model_intern_string(model, cases[i][0]));
        assert_string_equal(model_get_string(model, name), cases[i][1]);
    }
    model_free(model);
}

/* Names come from input files, so brackets can be unbalanced. The sanitizers check the bounds. */
static void malformed_names_never_grow(void **) {
    static const char *const tokens[] = {"<",  ">",     "(",    ")",         "[",    "]",
                                         "::", " ",     " as ", "operator",  "a",    "-",
                                         "&",  ".cold", ".1",   " [clone .", "[abi:"};
    struct model *model = model_new();
    unsigned seed = 1;
    for (int round = 0; round < 50000; round++) {
        char name[128] = "", *end = name;
        for (int count = 1 + rand_r(&seed) % 8; count > 0; count--)
            end = stpcpy(end, tokens[(size_t)rand_r(&seed) % COUNT_OF(tokens)]);
        uint32_t shortened = function_name_shorten(model, model_intern_string(model, name));
        assert_in_range(model->strings.items[shortened].length, 1, strlen(name));
    }
    model_free(model);
}

/* Interns a stack such as "main@/src/main.c;load;0x10@/lib/libz.so". A number is an unsymbolized
 * address. The path after @ is the source file of a function, or the module of an address. */
static uint32_t add_stack(struct model *model, const char *folded) {
    uint32_t stack = 0;
    for (const char *cursor = folded; *cursor; cursor += *cursor == ';') {
        size_t length = strcspn(cursor, ";"), name_length = strcspn(cursor, ";@");
        struct location location = {.function = model_intern_bytes(model, cursor, name_length)};
        if (name_length < length)
            location.file =
                model_intern_bytes(model, cursor + name_length + 1, length - name_length - 1);
        struct module module = {location.file ? location.file
                                              : model_intern_string(model, "/bin/app")};
        stack = model_intern_node(
            model, stack,
            *cursor == '0' ? model_intern_code_frame(model, model_intern_module(model, &module),
                                                     strtoul(cursor, nullptr, 16))
                           : model_intern_named_frame(model, &location, 1));
        cursor += length;
    }
    model_intern_context(model, &(struct allocation_context){.stack = stack});
    return stack;
}

static void assert_attribution(const char *const (*cases)[2], size_t count) {
    struct model *model = model_new();
    for (size_t i = 0; i < count; i++)
        add_stack(model, cases[i][0]);
    struct attribution *attribution = attribution_new(model, nullptr);
    for (size_t i = 0; i < count; i++) {
        uint32_t label = attribution_format_stack(attribution, add_stack(model, cases[i][0]));
        assert_string_equal(model_get_string(model, label), cases[i][1]);
    }
    attribution_free(attribution);
    model_free(model);
}

static void known_wrappers_are_skipped(void **) {
    static const char *const cases[][2] = {
        {"main;load;std::vector<int>::push_back;operator new", "load"},
        {"main;std::thread::run;worker;xstrdup;xmalloc", "worker"},
        {"main;set;sdsnewlen;_sdsnewlen;ztrymalloc_usable", "set"},
        {"main;draw;g_malloc0", "draw"},
        {"main;PyList_New;PyMem_Calloc;0x10;0x20", "PyList_New"},
        {"main;plan;sqlite3DbMallocRawNN;dbMallocRawFinish;sqlite3Malloc;sqlite3MemMalloc", "plan"},
        {"main;shop::add;alloc::vec::Vec<T>::push;__rust_alloc;<shop::Counting as G>::alloc",
         "shop::add"},
        {"main;fill;std::allocator_traits<A>::allocate;Tracking<int>::allocate", "fill"},
        {"std::ios_base::Init::Init;operator new", "std::ios_base::Init::Init"},
        {"", "[no stack]"},
    };
    assert_attribution(cases, COUNT_OF(cases));
}

static void application_functions_are_not_skipped(void **) {
    static const char *const cases[][2] = {
        {"main;allocate", "allocate"},
        {"main;site_malloc", "site_malloc"},
        {"main;do_realloc", "do_realloc"},
        {"main;grow", "grow"},
        {"main;malloc_small", "malloc_small"},
        {"main;prealloc", "prealloc"},
        {"main;std::invoke;node_alloc", "node_alloc"},
        {"a;alloc_user", "alloc_user"},
        {"b;alloc_user", "alloc_user"},
        {"c;alloc_user", "alloc_user"},
        {"d;alloc_user", "alloc_user"},
        {"main;0x30", "app+0x30"},
    };
    assert_attribution(cases, COUNT_OF(cases));
}

static void wrappers_are_detected_by_caller_count(void **) {
    static const char *const cases[][2] = {
        {"a;acme_malloc", "a"},
        {"b;acme_malloc", "b"},
        {"c;acme_malloc;acme_os_alloc", "c"},
        {"a;pool_alloc", "a"},
        {"b;pool_alloc", "b"},
        {"c;pool_alloc", "c"},
        {"0x1;0x99", "app+0x1"},
        {"0x2;0x99", "app+0x2"},
        {"0x3;0x99", "app+0x3"},
        {"a;0x77;operator new", "a"},
        {"b;0x77;operator new", "b"},
        {"c;0x77;operator new", "c"},
    };
    assert_attribution(cases, COUNT_OF(cases));
}

#define REGISTRY "@/home/u/.cargo/registry/src/index-1949cf8c6b5b557f/"

static void runtimes_are_recognized_by_module_and_path(void **) {
    static const char *const cases[][2] = {
        {"solve;0x1@/lib/libgfortran.so.5;0x2@/lib/libgfortran.so.5", "solve"},
        {"run;0x1@/wheel/libgomp-a34b3233.so.1", "run"},
        {"run;0x1@/lib/libomp.so.5", "run"},
        {"run;0x1@/lib/libompl.so.16", "libompl.so.16+0x1"},
        {"fill;0x1@/lib/libgnat-12.so", "fill"},
        {"fill;shop__v__insert@/usr/lib/gcc/x/12/adainclude/a-convec.adb", "fill"},
        {"fill;fmt::format@/usr/local/include/fmt/core.h", "fill"},
        {"fill;std::vector::resize@/opt/gcc/include/c++/16/bits/vector.tcc", "fill"},
        {"fill;core::new::x@/rustc/59807616/library/core/src/x.rs", "fill"},
        {"main;core::fmt::pad@/src/core/fmt.cc", "core::fmt::pad (fmt.cc)"},
        {"main;alloc::vec::fill@/src/library/alloc/src/vec.rs", "alloc::vec::fill (vec.rs)"},
        {"main;std::hash::operator()@/src/key.h", "std::hash::operator() (key.h)"},
        {"main;getline@/usr/src/editor/input.c", "getline (input.c)"},
    };
    assert_attribution(cases, COUNT_OF(cases));
}

static void only_reserved_names_count_without_a_path(void **) {
    static const char *const cases[][2] = {
        {"main;core::Scene::load", "core::Scene::load"},
        {"main;alloc::Slots::fill", "alloc::Slots::fill"},
        {"main;shop::add;core::iter::collect;alloc::raw_vec::finish_grow", "shop::add"},
        {"MAIN__;_gfortran_st_write;parse_format_list;get_fnode", "MAIN__"},
        {"MAIN__;_gfortran_st_write;__mesh_MOD_write;helper", "helper"},
        {"fill;ada__strings__unbounded__append;__gnat_malloc", "fill"},
        {"shop::run;__rust_try;core::ops::call_once", "shop::run"},
        {"run;GOMP_parallel;gomp_team_start", "run"},
        {"run;GOMP_parallel;run._omp_fn.0", "run._omp_fn.0"},
        {"std::rt::lang_start_internal;std::rt::lang_start::{{closure}}",
         "std::rt::lang_start::{{closure}}"},
        {"std::rt::lang_start_internal;shop::main", "shop::main"},
    };
    assert_attribution(cases, COUNT_OF(cases));
}

static void cargo_dependencies_are_skipped(void **) {
    static const char *const cases[][2] = {
        {"shop::main@/w/main.rs;Block::new" REGISTRY "tokio-1.24.2/src/block.rs",
         "shop::main (main.rs)"},
        {"shop::a@/w/a.rs;x@/cargo/git/checkouts/hyper-0123abcd/9f8e7d6/src/x.rs",
         "shop::a (a.rs)"},
        {"shop::a@/w/a.rs;y@/usr/share/cargo/registry/bytes-1.2.1/src/y.rs", "shop::a (a.rs)"},
        {"shop::a@/w/a.rs;z@/w/vendor/bytes/src/z.rs", "shop::a (a.rs)"},
        {"shop::a@/w/a.rs;own@/w/registry/src/store/disk/own.rs", "own (own.rs)"},
        {"main;std::rt::lang_start;park" REGISTRY "tokio-1.24.2/src/park.rs;std::io::read",
         "park (park.rs)"},
    };
    assert_attribution(cases, COUNT_OF(cases));
}

static void an_installed_package_is_the_application(void **) {
    static const char *const cases[][2] = {
        {"shop::main" REGISTRY "shop-cli-0.3.0/src/main.rs;Block::new" REGISTRY
         "tokio-1.24.2/src/block.rs",
         "shop::main (main.rs)"},
        {"add" REGISTRY "shop-core-0.3.0/src/cart.rs;get" REGISTRY "shopify-1.0.0/src/api.rs",
         "add (cart.rs)"},
    };
    assert_attribution(cases, COUNT_OF(cases));
}

static void functions_with_one_name_have_distinct_labels(void **) {
    static const char *const cases[][2] = {
        {"main;init@/src/net/util.c", "init (net/util.c)"},
        {"main;init@/src/disk/util.c", "init (disk/util.c)"},
        {"main;init@/src/cache.c", "init (cache.c)"},
        {"main;load@/src/net/util.c", "load (util.c)"},
    };
    assert_attribution(cases, COUNT_OF(cases));
}

static void caller_chains_leave_a_recursion(void **) {
    static const char *const cases[][2] = {
        {"main;plan;copy;query;copy;list;copy;entry;copy;list;copy", "copy list plan main "},
        {"main;walk;walk;walk", "walk main "},
        {"main;odd;even;odd;even;odd;even", "even odd main "},
        {"main;odd;even;odd;even;odd;leaf", "leaf odd even main "},
        {"a;b;c;d;e;f;g", "g f e d c b "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model *model = model_new();
        uint32_t stack = add_stack(model, cases[i][0]);
        struct attribution *attribution = attribution_new(model, nullptr);
        uint32_t id = attribution_intern_chain(attribution, stack);
        const struct stack_position *positions = attribution_get_chains(attribution)[id].positions;
        char names[128] = "", *end = names;
        for (size_t depth = 0; depth < CALLER_CHAIN_DEPTH && positions[depth].node; depth++) {
            uint32_t name = attribution_get_location(attribution, positions[depth]).function;
            end = stpcpy(stpcpy(end, model_get_string(model, name)), " ");
        }
        assert_string_equal(names, cases[i][1]);
        attribution_free(attribution);
        model_free(model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_shortened),
        cmocka_unit_test(malformed_names_never_grow),
        cmocka_unit_test(known_wrappers_are_skipped),
        cmocka_unit_test(application_functions_are_not_skipped),
        cmocka_unit_test(wrappers_are_detected_by_caller_count),
        cmocka_unit_test(runtimes_are_recognized_by_module_and_path),
        cmocka_unit_test(only_reserved_names_count_without_a_path),
        cmocka_unit_test(cargo_dependencies_are_skipped),
        cmocka_unit_test(an_installed_package_is_the_application),
        cmocka_unit_test(functions_with_one_name_have_distinct_labels),
        cmocka_unit_test(caller_chains_leave_a_recursion),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
