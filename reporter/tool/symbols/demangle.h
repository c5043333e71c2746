/* Converts the linker's symbol for a function or variable to its name in the source code. */
#pragma once
#include "shared/core/model.h"

/* Whether `symbol` uses the mangling of C++, D or Rust (legacy or v0). */
bool symbol_is_mangled(const char *symbol);
/* Whether `symbol` is mangled in a form that the compiler supports but the demangler does not. */
bool symbol_is_unsupported(const char *symbol);

/* Returns the string id of the qualified name, without parameters, version, hash, ABI tag or clone
 * suffix. Thus all copies of a function have one name, and a filter such as `--hide std::` does not
 * match parameter types. A symbol that cannot be demangled stays mangled. */
uint32_t demangle_symbol(struct model *model, const char *symbol);
