#include "runtime/elf/rebind.h"

#include "runtime/arch/arch.h"

static void rebind_table(const struct elf_image *image, const Elf64_Rela *relocations, size_t bytes,
                         bool is_lazy, target_selector *select_target) {
    const Elf64_Sym *symbols = elf_image_get_dynamic_address(image, DT_SYMTAB);
    const char *names = elf_image_get_dynamic_address(image, DT_STRTAB);
    struct patch_window window = {};
    for (size_t i = 0; relocations && i < bytes / sizeof *relocations; i++) {
        const Elf64_Rela *relocation = &relocations[i];
        if (!arch_is_import_relocation(relocation))
            continue;
        uintptr_t *slot = (uintptr_t *)(image->map->l_addr + relocation->r_offset);
        uintptr_t target =
            select_target(&(struct import){*slot, is_lazy && elf_image_contains(image, *slot),
                                           &symbols[ELF64_R_SYM(relocation->r_info)], names});
        if (target && target != *slot)
            elf_image_patch(image, &window, slot, target);
    }
    patch_window_close(&window);
}

void rebind_imports(const struct elf_image *image, target_selector *select_target) {
    rebind_table(image, elf_image_get_dynamic_address(image, DT_JMPREL),
                 elf_image_get_dynamic_value(image, DT_PLTRELSZ), true, select_target);
    /* Skips the relative relocations, which come first, have no symbol, and are the majority. */
    const Elf64_Rela *relocations = elf_image_get_dynamic_address(image, DT_RELA);
    size_t relative_count = elf_image_get_dynamic_value(image, DT_RELACOUNT);
    if (relocations)
        rebind_table(image, relocations + relative_count,
                     elf_image_get_dynamic_value(image, DT_RELASZ) -
                         relative_count * sizeof *relocations,
                     false, select_target);
}

Elf64_Sym *rebind_find_export(const struct elf_image *image, const char *name) {
    Elf64_Sym *symbol = elf_image_find_symbol(image, name);
    return symbol && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? symbol : nullptr;
}

bool rebind_export(const struct elf_image *image, struct patch_window *window, Elf64_Sym *symbol,
                   uintptr_t target) {
    return elf_image_patch(image, window, &symbol->st_value, target - image->map->l_addr);
}
