/* flags: -O1 -fno-builtin */
/* Calls allocator functions by name. Each line of stdin is NAME EFFECT ARGUMENTS.
 * EFFECT is "allocate", "store" (the block is stored through the first argument) or "free".
 * ARGUMENTS has one letter for each argument; see get_argument. All new blocks stay reachable.
 * Prints the number of blocks of BLOCK_BYTES that were allocated, and that are live. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 1000, ELEMENT_COUNT = 10, MAX_BLOCKS = 1000 };
typedef uintptr_t word;
typedef word entry_point(word, word, word, word, word, word, word);

static volatile word blocks[MAX_BLOCKS];
static int allocated_count, live_count;
static word heap, stored_block, usable_size;
static char text[BLOCK_BYTES];

static word call_function(const char *name, const word *values) {
    entry_point *function = (entry_point *)dlsym(RTLD_DEFAULT, name);
    return function(values[0], values[1], values[2], values[3], values[4], values[5], values[6]);
}

static word get_argument(char letter) {
    switch (letter) {
    case 's':
        return BLOCK_BYTES;
    case 'w':
        return BLOCK_BYTES / sizeof(word);
    case 'n':
        return ELEMENT_COUNT;
    case 'e':
        return BLOCK_BYTES / ELEMENT_COUNT;
    case 'a':
        return 8;
    case 't':
        return (word)text;
    case 'u':
        return (word)&usable_size;
    case 'o':
        return (word)&stored_block;
    case 'h':
        return heap = call_function("mi_heap_new", (word[7]){0});
    case 'T':
        return call_function("mi_theap_get_default", (word[7]){0});
    case 'p': /* a block that the call frees or replaces */
        allocated_count++;
        return heap ? call_function("mi_heap_malloc", (word[7]){heap, BLOCK_BYTES})
                    : (word)malloc(BLOCK_BYTES);
    case 'P':
        stored_block = get_argument('p');
        return (word)&stored_block;
    default:
        return 0;
    }
}

int main(void) {
    char name[100], effect[10], letters[8];
    memset(text, 'x', BLOCK_BYTES - 1);
    while (scanf("%99s %9s %7s", name, effect, letters) == 3) {
        word values[7] = {0};
        heap = 0;
        for (int i = 0; letters[i]; i++)
            values[i] = get_argument(letters[i]);
        word result = call_function(name, values);
        if (strcmp(effect, "free") == 0)
            continue;
        blocks[live_count] = strcmp(effect, "store") == 0 ? stored_block : result;
        if (!blocks[live_count++]) {
            fprintf(stderr, "%s returned no block\n", name);
            return 1;
        }
        allocated_count++;
    }
    printf("%d %d\n", allocated_count, live_count);
}
