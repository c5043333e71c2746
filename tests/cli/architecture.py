"""Usage: architecture.py CHECK ROOT BUILD. Prints each violation of one rule of
docs/architecture.md, and exits with status 1 if there is any."""
import collections
import pathlib
import platform
import re
import subprocess
import sys

LIBRARY_DIRECTORIES = ("preload/", "reporter/live/", "reporter/runtime/", "reporter/shared/")
COMMAND_DIRECTORIES = ("reporter/tool/", "reporter/shared/")
SYMBOLIZER_MODULE = "reporter/tool/symbols/module/"
MAX_FILES_PER_DIRECTORY = 24
# The first allocation of a process, or of a child that no fork handler saw, initializes heaptap.
# It may precede the library's constructor, so these two cannot be registered as callbacks.
LAZY_INITIALIZERS = {"tracer_start", "fork_detect_child"}
# An empty asm statement is a compiler barrier, and a label or .symver only names a symbol.
CONFINED_PATTERNS = {
    "reporter/runtime/arch/": r'\b(?:__asm__|__asm|asm)\b[\s\w]*\(\s*"(?!"|\.symver|__st)'
    r"|\w*intrin\.h|arm_neon\.h|cpuid\.h|\b__builtin_(?:ia32|aarch64)\w*|\b_mm\d*_\w+|\b__rdtsc"
    r"|\bREG_R\w+|\bUNW_(?:X86|AARCH64)\w*|\b(?:r[abcd]x|r[sd]i|r[bsi]p|[xyz]mm\d+|fs_base)\b",
    "reporter/runtime/glibc/": r"\b_thread_db_\w+|\b_rtld_global\w*|\b__nptl_\w+|GLIBC_PRIVATE"
    r"|\b__libc_stack_end|\bstruct (?:pthread|heap_info|malloc_chunk|malloc_state)\b",
}
# The command's counterparts of those directories.
ALSO_ALLOWED = {"reporter/runtime/arch/": "reporter/tool/attach/arch/",
                "reporter/runtime/glibc/": "reporter/tool/attach/process/glibc."}

Symbols = collections.namedtuple("Symbols", "defined undefined exported")
check_name, root, build = sys.argv[1], *map(pathlib.Path, sys.argv[2:])


def find_files(directories, pattern):
    return sorted(str(path.relative_to(root)) for directory in directories
                  for path in (root / directory).rglob(pattern))


def find_sources(directories):
    """The C files that are built for this machine."""
    return [source for source in find_files(directories, "*.c")
            if not re.search(f"/arch/(?!{platform.machine()}/).*/", source)]


def find_command_sources():
    return [source for source in find_sources(COMMAND_DIRECTORIES)
            if not source.startswith(SYMBOLIZER_MODULE)]


def get_directory(source):
    return source.rpartition("/")[0] + "/"


def read_code(source):
    return re.sub(r"/\*.*?\*/", "", (root / source).read_text(), flags=re.S)


def read_symbols(object_directory, sources):
    """Maps each source to the external symbols of its object."""
    result = {}
    for source in sources:
        symbols = result[source] = Symbols(set(), set(), set())
        path = (build / object_directory / source).with_suffix(".o")
        for line in subprocess.check_output(["readelf", "-sW", path], text=True).splitlines():
            match = re.search(r"(?:GLOBAL|WEAK) +(\w+) +(\w+) ([^@\s]+)", line)
            if match:
                visibility, section, name = match.groups()
                (symbols.undefined if section == "UND" else symbols.defined).add(name)
                if section != "UND" and visibility == "DEFAULT":
                    symbols.exported.add(name)
    return result


def read_library_symbols():
    return read_symbols("plain", find_sources(LIBRARY_DIRECTORIES))


def read_directory_order():
    page = (root / "docs/architecture.md").read_text()
    return re.findall(r"^\| `((?:preload|reporter)/[\w/]*/)` \|", page, flags=re.M)


def check_sources():
    for target, expected in (("libheaptap.so", find_sources(LIBRARY_DIRECTORIES)),
                             ("heaptap", find_command_sources())):
        commands = subprocess.check_output(
            ["make", "-nB", "-C", root, "BUILD=build", f"build/{target}"], text=True)
        link_command = re.search(f"-o build/{target} .*", commands)[0]
        linked = {f"{stem}.c" for stem in re.findall(r"build/(?!generated/)\w+/(\S+)\.o\b",
                                                     link_command)}
        for source in sorted(linked ^ set(expected)):
            yield f"{target} {'must not link' if source in linked else 'does not link'} {source}"


def check_directories():
    file_counts = collections.Counter(
        map(get_directory, find_files(("preload", "reporter"), "*.[ch]")))
    for directory in sorted(file_counts.keys() ^ set(read_directory_order())):
        yield (f"{directory} is missing from docs/architecture.md" if directory in file_counts
               else f"{directory} has no source files")
    for directory, count in file_counts.items():
        if count > MAX_FILES_PER_DIRECTORY:
            yield f"{directory} has {count} source files; the limit is {MAX_FILES_PER_DIRECTORY}"


def check_calls():
    order = read_directory_order()
    # shared/ declares the allocator that runtime/ and tool/ each implement.
    allocator = set(re.findall(r"(\w+)\(", read_code("reporter/shared/core/memory.h")))
    for objects in read_library_symbols(), read_symbols("obj", find_command_sources()):
        definitions = {name: source for source in objects for name in objects[source].defined}
        for caller, symbols in objects.items():
            exempt = allocator | (LAZY_INITIALIZERS if caller.startswith("preload/") else set())
            for name in sorted((symbols.undefined & definitions.keys()) - exempt):
                callee = definitions[name]
                # That file stands in for functions of a newer libc.
                if callee.endswith("glibc/symbol_versions.c"):
                    continue
                if order.index(get_directory(callee)) < order.index(get_directory(caller)):
                    yield f"{caller} refers upward to {name} in {callee}"


def check_exports():
    for source, symbols in read_library_symbols().items():
        for name in sorted(symbols.exported):
            expected = ("preload/attach/" if name == "heaptap_attach" else
                        "preload/api/" if name.startswith("heaptap_") else "preload/hooks/")
            if get_directory(source) != expected:
                yield f"{source} exports {name}, which belongs in {expected}"


def check_platform():
    for source in find_files(("preload", "reporter"), "*.[ch]"):
        for directory, pattern in CONFINED_PATTERNS.items():
            is_allowed = source.startswith((directory, ALSO_ALLOWED[directory]))
            match = not is_allowed and re.search(pattern, read_code(source))
            if match:
                yield f"{source} has {match[0]}, which belongs in {directory}"


def check_imports():
    text = re.sub("#.*", "", (root / "tests/cli/library_imports.txt").read_text())
    allowed = [(prefix, set(names.split()))
               for prefix, names in re.findall(r"^(\S+):(.*(?:\n .*)*)", text, flags=re.M)]
    objects = read_library_symbols()
    defined = set().union(*(symbols.defined for symbols in objects.values()))
    for source, symbols in objects.items():
        listed = set().union(*(names for prefix, names in allowed
                               if prefix == "*" or source.startswith(prefix)))
        for name in sorted(symbols.undefined - defined):
            # glibc's headers redirect some functions to the variant for the language standard.
            if re.sub(r"^__isoc\d+_", "", name) not in listed:
                yield f"{source} imports {name}, which library_imports.txt does not allow there"


violations = list(globals()[f"check_{check_name}"]())
print(*violations, sep="\n", end="\n" if violations else "")
sys.exit(bool(violations))
