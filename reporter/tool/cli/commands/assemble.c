/* `heaptap assemble`: joins the parts that Julia streams into one .heapsnapshot. */
#include "tool/cli/framework/command.h"
#include "tool/julia/assembler.h"
#include "tool/support/output_file.h"
#include "tool/support/paths.h"
#include "tool/support/terminal.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char result_suffix[] = ".heapsnapshot";

/* Shell completion turns PREFIX into "PREFIX.", or into the name of one part. */
static size_t get_prefix_length(const char *operand) {
    char *nodes_path = string_format("%s%s", operand, julia_part_suffixes[JULIA_NODES]);
    bool is_prefix = access(nodes_path, F_OK) == 0;
    memory_free(nodes_path);
    if (is_prefix)
        return strlen(operand);
    for (size_t i = 0; i < JULIA_PART_COUNT; i++) {
        size_t length = string_length_without_suffix(operand, julia_part_suffixes[i]);
        if (operand[length])
            return length;
    }
    return string_length_without_suffix(operand, ".");
}

static bool check_target_is_not_part(const char *target, char *const *paths, struct error *error) {
    struct stat output, part;
    for (size_t i = 0; i < JULIA_PART_COUNT; i++)
        if (stat(target, &output) == 0 && stat(paths[i], &part) == 0 &&
            output.st_dev == part.st_dev && output.st_ino == part.st_ino)
            return error_set(error, "%s is one of the parts; pass another path to -o", target);
    return true;
}

/* Removes the parts only after the result is synced to a regular file: data written to a pipe may
 * be lost, and the parts would then be the only copy. */
static bool write_result(char *const *paths, const char *target, bool remove_parts,
                         struct error *error) {
    struct julia_parts *parts = julia_open_parts(paths, error);
    if (!parts)
        return false;
    struct output_file output;
    struct stat status;
    bool written = output_file_open(&output, target, error);
    if (written) {
        int descriptor = fileno(output.stream);
        if (remove_parts && (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)))
            written = error_set(error,
                                "--remove-parts requires a regular file as output; pass one to -o");
        written = written && julia_write_snapshot(parts, output.stream, error);
        if (written && remove_parts && (fflush(output.stream) != 0 || fsync(descriptor) != 0))
            written = error_set(error, "%s: %s", target, strerror(errno));
        written = output_file_close(&output, written, error);
    }
    julia_close_parts(parts);
    for (size_t i = 0; written && remove_parts && i < JULIA_PART_COUNT; i++)
        if (unlink(paths[i]) != 0)
            return error_set(error, "wrote %s, but cannot remove %s: %s", target, paths[i],
                             strerror(errno));
    return written;
}

static bool run_assemble(struct invocation *invocation, struct error *error) {
    const char *operand = invocation->operands[0],
               *target = invocation_get_value(invocation, "output");
    char *prefix = string_format("%.*s", (int)get_prefix_length(operand), operand);
    char *paths[JULIA_PART_COUNT];
    for (size_t i = 0; i < JULIA_PART_COUNT; i++)
        paths[i] = string_format("%s%s", prefix, julia_part_suffixes[i]);
    char *default_target = string_format(
        "%.*s%s", (int)string_length_without_suffix(prefix, result_suffix), prefix, result_suffix);
    memory_free(prefix);
    target = target ? target : default_target;
    bool succeeded =
        check_target_is_not_part(target, paths, error) &&
        write_result(paths, target, invocation_get_value(invocation, "remove-parts"), error);
    if (succeeded && strcmp(target, "-") != 0)
        print_notice("wrote %s; load it in the Memory panel of Chrome DevTools", target);
    memory_free(default_target);
    for (size_t i = 0; i < JULIA_PART_COUNT; i++)
        memory_free(paths[i]);
    return succeeded;
}

static const struct command assemble = {
    .name = "assemble",
    .order = 130,
    .operands = "PREFIX",
    .summary = "Join the parts of a Julia heap snapshot into a .heapsnapshot",
    .description = "Reads and validates PREFIX.nodes, .edges, .strings and .metadata.json, which "
                   "Profile.take_heap_snapshot(PREFIX; streaming=true) writes, and produces the "
                   "same file as Julia's own assembler.",
    .examples = {"heaptap assemble server",
                 "heaptap assemble --remove-parts -o before.heapsnapshot server"},
    .options = {{"output", 'o', "FILE", "Output file; - is stdout (default PREFIX.heapsnapshot)"},
                {"remove-parts", 0, nullptr, "Remove the four parts after the output is written"}},
    .run = run_assemble,
};
REGISTER(command, assemble);
