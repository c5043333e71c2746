/* Tests demangling, and the symbolizer on this executable, both intact and corrupted. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tool/symbols/demangle.h"
#include "tool/symbols/elf_file.h"
#include "tool/symbols/symbolizer.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void demangles_symbols(void **) {
    static const char *const cases[][2] = {
        {"parse.isra.0.cold", "parse"},
        {"parse.constprop.0", "parse"},
        {"parse.lto_priv.12", "parse"},
        {"cache.3", "cache"},
        {"fopen@@GLIBC_2.2.5", "fopen"},
        {"main._omp_fn.0", "main._omp_fn.0"},
        {"runtime.partition", "runtime.partition"},
        {"_Znwm", "operator new"},
        {"_Znam@@GLIBCXX_3.4", "operator new[]"},
        {"_ZNK4shop4Cart3addEi.part.0", "shop::Cart::add"},
        {"_ZN4shop5labelB5cxx11Em", "shop::label"},
        {"_Z4makeIiEPT_m", "make<int>"},
        {"_ZZ4mainE5cache", "main::cache"},
        {"_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE.llvm.4242",
         "alloc::raw_vec::finish_grow"},
        {"_ZN42_$LT$app..part..Key$u20$as$u20$app..Eq$GT$2eq17h0123456789abcdefE",
         "<app::part::Key as app::Eq>::eq"},
        {"_RNvNtCs1234_5depot5store4load", "depot::store::load"},
        {"_D5store5Shelf4fillMFiZv", "store.Shelf.fill"},
        {"_D5store5Shelf4sizeMxFZm.part.0", "store.Shelf.size"},
        {"_D5store5outerFiZ5innerMFZv", "store.outer.inner"},
        {"_D5store__T4makeTiZQiFNbiZPv", "store.make!(int).make"},
        {"_DTi16_D5store5Shelf4fillMFiZv", "store.Shelf.fill"},
        {"_Dmain", "D main"},
        {"_DYNAMIC", "_DYNAMIC"},
        {"_D9x", "_D9x"},
        {"_Reserved", "_Reserved"},
        {"_Z", "_Z"},
    };
    struct model *model = model_new();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(model_get_string(model, demangle_symbol(model, cases[i][0])),
                            cases[i][1]);
    model_free(model);
}

static void demangles_long_names_within_bounds(void **) {
    struct model *model = model_new();
    char symbol[4096] = "_ZN", *end = symbol + 3;
    for (int i = 0; i < 500; i++)
        end = stpcpy(end, "3abc");
    stpcpy(end, "Ev");
    assert_int_equal(strlen(model_get_string(model, demangle_symbol(model, symbol))), 500 * 5 - 2);

    /* Each template argument is a pair of the previous one: 2^35 names in total. */
    end = stpcpy(symbol, "_Z1fI1PIiiE");
    for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
        end += sprintf(end, "S0_IS%c_S%c_E", *digit, *digit);
    stpcpy(end, "Evv");
    const char *name = model_get_string(model, demangle_symbol(model, symbol));
    assert_memory_equal(name, "f<P<int, int>, P<P<int, int>", 28);
    assert_string_equal(name + 8192, "...");
    model_free(model);
}

static uint64_t get_elf_address(const void *address) {
    Dl_info info;
    struct link_map *map;
    assert_true(dladdr1(address, &info, (void **)&map, RTLD_DL_LINKMAP));
    return (uintptr_t)address - map->l_addr;
}

static uint32_t add_module(struct model *model, const char *path, const struct elf_file *file) {
    return model_intern_module(
        model, &(struct module){.path = model_intern_string(model, path),
                                .build_id = model_intern_string(model, file->build_id)});
}

static int get_lowest_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

static long table_in_bss[100];

static void resolves_code_data_and_vdso_for_several_models(void **) {
    struct elf_file executable, vdso;
    assert_true(elf_file_open(&executable, "/proc/self/exe"));
    assert_true(elf_file_open_vdso(&vdso));
    void *clock = dlsym(dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD), "__vdso_clock_gettime");
    int descriptor = get_lowest_free_descriptor();
    struct resolver *resolver = symbolizer_new(&(struct symbolizer_options){});
    for (int round = 0; round < 2; round++) {
        struct model *model = model_new();
        model->resolver = resolver;
        if (round == 1)
            model_intern_string(model, "so that ids differ");
        uint32_t module = add_module(model, "/proc/self/exe", &executable);
        uint32_t frames[] = {
            model_intern_code_frame(model, module, get_elf_address(demangles_symbols)),
            model_intern_code_frame(model, module, get_elf_address(&table_in_bss[99])),
            model_intern_code_frame(model, module, 8),
            model_intern_code_frame(model, add_module(model, "[vdso]", &vdso),
                                    get_elf_address(clock))};
        const char *names[] = {"demangles_symbols", "table_in_bss", "exe+0x8", "clock_gettime"};
        model_resolve_frames(model);
        for (size_t i = 0; i < COUNT_OF(frames); i++)
            assert_string_equal(
                model_get_string(model, model_intern_frame_name(model, frames[i], 0)), names[i]);
        assert_int_equal(get_lowest_free_descriptor(), descriptor);
        model_free(model);
    }
    symbolizer_free(resolver);
    elf_file_close(&executable);
    elf_file_close(&vdso);
}

/* The symbol table resolves the function, regardless of corruption in the DWARF. */
static void resolves_symbols_despite_corrupt_dwarf(void **) {
    static const char *const sections[] = {".debug_info", ".debug_abbrev", ".debug_line"};
    struct elf_file executable;
    assert_true(elf_file_open(&executable, "/proc/self/exe"));
    if (!elf_file_find_section(&executable, ".debug_info"))
        skip();
    size_t length;
    const char *bytes = elf_rawfile(executable.elf, &length);
    char path[] = "/tmp/heaptap-symbols.XXXXXX";
    int copy = mkstemp(path);
    assert_int_equal(write(copy, bytes, length), length);
    unsigned seed = 1;
    for (unsigned round = 0; round < 90; round++) {
        GElf_Shdr header;
        assert_non_null(
            gelf_getshdr(elf_file_find_section(&executable, sections[round % 3]), &header));
        /* This file is linked first, so its unit is at the start of each section. */
        size_t range_bytes = round % 3 == 1 ? 1000 : 6000;
        for (int i = 0; i < 4; i++) {
            char byte = (char)rand_r(&seed);
            assert_int_equal(pwrite(copy, &byte, 1, header.sh_offset + rand_r(&seed) % range_bytes),
                             1);
        }
        struct model *model = model_new();
        model->resolver = symbolizer_new(&(struct symbolizer_options){});
        uint32_t module = add_module(model, path, &executable);
        uint32_t frame = model_intern_code_frame(model, module, get_elf_address(demangles_symbols));
        for (int step = -200; step < 200; step++)
            model_intern_code_frame(model, module, get_elf_address(demangles_symbols) + 16 * step);
        model_resolve_frames(model);
        assert_string_equal(model_get_string(model, model_intern_frame_name(model, frame, 0)),
                            "demangles_symbols");
        symbolizer_free(model->resolver);
        model_free(model);
        assert_int_equal(pwrite(copy, bytes + header.sh_offset, range_bytes, header.sh_offset),
                         range_bytes);
    }
    close(copy);
    unlink(path);
    elf_file_close(&executable);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(demangles_symbols),
        cmocka_unit_test(demangles_long_names_within_bounds),
        cmocka_unit_test(resolves_code_data_and_vdso_for_several_models),
        cmocka_unit_test(resolves_symbols_despite_corrupt_dwarf),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
