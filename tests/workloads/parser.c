/* A recursive-descent parser over generated documents: stacks are deep, and nearly every
 * allocation has one that was never seen before.
 *
 * usage: parser [documents] */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DOCUMENT_BYTES = 1 << 16, NESTING = 30 };

struct node {
    char *word;
    struct node **children;
    size_t count;
};

static uint64_t random_state = 1;

static unsigned pick(unsigned choices) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(random_state >> 33) % choices;
}

/* Words inside three kinds of brackets, whose depth takes a random walk. */
static void write_document(char *text) {
    char closers[NESTING];
    size_t depth = 0;
    for (const char *end = text + DOCUMENT_BYTES - 2 * (size_t)NESTING; text < end;) {
        unsigned choice = pick(8);
        if (choice < 2 && depth < NESTING) {
            unsigned kind = pick(3);
            *text++ = "([{"[kind];
            closers[depth++] = ")]}"[kind];
        } else if (choice < 4 && depth > 0) {
            *text++ = closers[--depth];
        } else {
            for (unsigned letters = 1 + pick(12); letters > 0; letters--)
                *text++ = (char)('a' + pick(26));
            *text++ = ' ';
        }
    }
    while (depth > 0)
        *text++ = closers[--depth];
    *text = '\0';
}

static struct node *parse_value(const char **cursor);

__attribute__((noinline)) static struct node *parse_items(const char **cursor, char closer) {
    struct node *node = calloc(1, sizeof *node);
    while (**cursor != closer) {
        if ((node->count & (node->count - 1)) == 0)
            node->children = reallocarray(node->children, 2 * node->count + 1, sizeof(void *));
        node->children[node->count++] = parse_value(cursor);
    }
    return node;
}

#define BRACKETED(name, closer)                                               \
    __attribute__((noinline)) static struct node *name(const char **cursor) { \
        ++*cursor;                                                            \
        struct node *node = parse_items(cursor, closer);                      \
        ++*cursor;                                                            \
        return node;                                                          \
    }
BRACKETED(parse_call, ')')
BRACKETED(parse_list, ']')
BRACKETED(parse_block, '}')

static struct node *parse_value(const char **cursor) {
    switch (**cursor) {
    case '(':
        return parse_call(cursor);
    case '[':
        return parse_list(cursor);
    case '{':
        return parse_block(cursor);
    default: {
        struct node *node = calloc(1, sizeof *node);
        size_t length = strcspn(*cursor, " ");
        node->word = strndup(*cursor, length);
        *cursor += length + 1;
        return node;
    }
    }
}

static size_t count_and_free(struct node *node) {
    size_t total = 1;
    for (size_t i = 0; i < node->count; i++)
        total += count_and_free(node->children[i]);
    free(node->children);
    free(node->word);
    free(node);
    return total;
}

int main(int argc, char **argv) {
    static char text[DOCUMENT_BYTES];
    size_t nodes = 0;
    for (long left = argc > 1 ? strtol(argv[1], NULL, 10) : 150; left > 0; left--) {
        write_document(text);
        const char *cursor = text;
        nodes += count_and_free(parse_items(&cursor, '\0'));
    }
    printf("%zu\n", nodes);
    return 0;
}
