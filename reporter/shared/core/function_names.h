/* Simplifies function names, for display and for matching across builds. */
#pragma once
#include "shared/core/model.h"

/* The ways to display a function, in order of preference. A NAME matches each of them. */
enum name_form {
    NAME_SHORT,                /* "llvm::PassManager::run" */
    NAME_WITH_FIRST_ARGUMENTS, /* "llvm::PassManager<Module>::run" */
    NAME_WITH_SIGNATURE,       /* "llvm::PassManager<Module, AnalysisManager>::run(Module&)" */
    NAME_NORMALIZED,           /* see function_name_normalize */
    NAME_FULL,
    NAME_WITH_HASH, /* "llvm::PassManager::run #3fa2c1", with a hash of the full name */
    NAME_FORM_COUNT
};

/* Replaces the content of `out` with `name` in that form, and returns it as a string. */
const char *function_name_format(byte_array *out, const char *name, enum name_form form);
/* Removes parameters, return type, template arguments and hashes: "std::vector::push_back". `name`
 * and the result are string ids. */
uint32_t function_name_shorten(struct model *model, uint32_t name);
/* Removes the build-specific parts: Rust hashes, ".isra.0", "[clone .cold]". `name` may belong to
 * another model; the result is a string id of `model`. */
uint32_t function_name_normalize(struct model *model, const char *name);
/* Returns the part of `path` after its last slash. */
const char *path_get_basename(const char *path);
