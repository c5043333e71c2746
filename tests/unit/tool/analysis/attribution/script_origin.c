/* Tests of attribution in stacks that mix script and native frames. */
#include "tool/analysis/attribution/attribution.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define STDLIB "/usr/lib/python3.13/"
#define PACKAGES "/srv/venv/lib/python3.13/site-packages/"
#define EVALUATE "_PyEval_EvalFrameDefault!/usr/bin/python3.13;"

static uint32_t intern_slice(struct model *model, const char **cursor, const char *delimiters) {
    size_t length = strcspn(*cursor, delimiters);
    *cursor += length;
    return model_intern_bytes(model, *cursor - length, length);
}

/* Interns frames such as "load@job.py;parse@parser.c!libparser.so;inflate!libz.so". A source file
 * follows @ and a module follows !. A frame without a module is a script frame. Every line is 1. */
static uint32_t add_stack(struct model *model, enum language language, const char *cursor) {
    uint32_t stack = 0;
    for (; *cursor; cursor += *cursor == ';') {
        struct location location = {.function = intern_slice(model, &cursor, "@!;"), .line = 1};
        if (*cursor == '@' && ++cursor)
            location.file = intern_slice(model, &cursor, "!;");
        uint32_t frame;
        if (*cursor == '!' && ++cursor) {
            struct module module = {intern_slice(model, &cursor, ";")};
            frame = model_intern_code_frame(model, model_intern_module(model, &module),
                                            location.function);
            model_set_frame_locations(model, frame, &location, 1);
        } else {
            frame = model_intern_script_frame(model, language, &location, 1);
        }
        stack = model_intern_node(model, stack, frame);
    }
    model_intern_context(model, &(struct allocation_context){.stack = stack});
    return stack;
}

/* Each case is a stack and its expected "site via library < caller". All share one model. */
static void assert_sites(enum language language, const char *options, const char *const (*cases)[2],
                         size_t count) {
    struct model *model = model_new();
    struct query query;
    query_init(&query);
    assert_true(query_parse_string(&query, options, &(struct error){}));
    for (size_t i = 0; i < count; i++)
        add_stack(model, language, cases[i][0]);
    struct attribution *attribution = attribution_new(model, &query);
    for (size_t i = 0; i < count; i++) {
        uint32_t stack = add_stack(model, language, cases[i][0]);
        uint32_t library = attribution_find_library(attribution, stack);
        struct stack_position positions[2];
        attribution_list_callers(attribution, stack, positions, COUNT_OF(positions));
        uint32_t label = attribution_format_stack(attribution, stack);
        uint32_t caller =
            positions[1].node ? attribution_get_location(attribution, positions[1]).function : 0;
        char text[256];
        snprintf(text, sizeof text, "%s%s%s%s%s", model_get_string(model, label),
                 library ? " via " : "", model_get_string(model, library), caller ? " < " : "",
                 model_get_string(model, caller));
        assert_string_equal(text, cases[i][1]);
    }
    attribution_free(attribution);
    query_free(&query);
    model_free(model);
}

static void python_libraries_are_skipped_and_named(void **) {
    static const char *const cases[][2] = {
        {EVALUATE "<module>@job.py;load@job.py;read_csv@" PACKAGES "pandas/io/readers.py;"
                  "zeros!" PACKAGES "numpy/_core/umath.so",
         "load (job.py:1) via pandas < <module>"},
        {EVALUATE "fill@job.py;zeros@array.c!" PACKAGES "numpy/_core/umath.so",
         "fill (job.py:1) via numpy"},
        {EVALUATE "parse@job.py;loads@" STDLIB "json/__init__.py;PyList_New!/usr/bin/python3.13",
         "parse (job.py:1) via json"},
        {EVALUATE "clone@job.py;deepcopy@/usr/lib64/python3.14t/copy.py",
         "clone (job.py:1) via copy"},
        {EVALUATE "old@job.py;b@/usr/lib/python3/dist-packages/six.py", "old (job.py:1) via six"},
        {EVALUATE "walk@job.py;join@<frozen posixpath>", "walk (job.py:1) via posixpath"},
        {EVALUATE "start@job.py;_load@<frozen importlib._bootstrap>;<module>@" PACKAGES
                  "yaml/__init__.py;compile@" STDLIB "re/__init__.py",
         "start (job.py:1) via yaml"},
        {EVALUATE "start@job.py;_load@<frozen importlib._bootstrap>;<module>@" STDLIB "decimal.py",
         "start (job.py:1) via decimal"},
        {EVALUATE "make@job.py;__create_fn__.<locals>.__init__@<string>", "make (job.py:1)"},
        {EVALUATE "serve@job.py;run@" STDLIB "asyncio/runners.py;handle@job.py",
         "handle (job.py:1) < serve"},
        /* A script's function is no allocator wrapper, whatever its name. */
        {EVALUATE "main@job.py;xmalloc@job.py", "xmalloc (job.py:1) < main"},
        {EVALUATE "main@job.py;Tensor.clone@job.py", "Tensor.clone (job.py:1) < main"},
        {EVALUATE "_bootstrap@" STDLIB "threading.py;poll@" PACKAGES "kafka/client.py;"
                  "recv@" STDLIB "ssl.py",
         "poll (client.py:1) via ssl"},
        {EVALUATE "_bootstrap@" STDLIB "threading.py;_worker@" STDLIB "queue.py",
         "_worker (queue.py:1) < _bootstrap"},
    };
    assert_sites(LANGUAGE_PYTHON, "", cases, COUNT_OF(cases));
}

static void only_own_native_code_is_a_site(void **) {
    static const char *const cases[][2] = {
        {EVALUATE "index@job.py;build@trie.c!/srv/app/_trie.so;PyList_New@listobject.c!"
                  "/usr/bin/python3.13",
         "build (trie.c:1) < index"},
        {EVALUATE "index@job.py;insert!/srv/app/_trie.so", "index (job.py:1)"},
        {EVALUATE "unpack@job.py;inflate@inflate.c!/opt/conda/lib/libz.so.1", "unpack (job.py:1)"},
        /* The interpreter is linked into the program. */
        {"_PyEval_EvalFrameDefault!/opt/game;tick@game.py;list_resize@listobject.c!/opt/game",
         "tick (game.py:1)"},
        /* Another process has no script frames. */
        {"main@gzip.c!/usr/bin/gzip;deflate@deflate.c!/opt/conda/lib/libz.so.1",
         "deflate (deflate.c:1) < main"},
    };
    assert_sites(LANGUAGE_PYTHON, "", cases, COUNT_OF(cases));
}

static void an_installed_application_has_its_own_sites(void **) {
#define READ_CSV ";read_csv@" PACKAGES "pandas/io/readers.py"
#define SERVER "<module>@/srv/./venv/bin/gunicorn;run@" PACKAGES "gunicorn/app.py;"
    static const char *const cases[][2] = {
        {"<module>@/srv/venv/bin/etl;main@" PACKAGES "etl/cli.py;load@" PACKAGES
         "etl/io.py" READ_CSV,
         "load (io.py:1) via pandas < main"},
        {"<module>@/srv/venv/bin/lint;main@" PACKAGES "lint/cli.py", "main (lint/cli.py:1)"},
        {"<module>@/srv/venv/bin/lint;importlib_load_entry_point@/srv/venv/bin/lint;setup@" PACKAGES
         "lint/cli.py" READ_CSV,
         "setup (cli.py:1) via pandas"},
        {"_run_module_as_main@<frozen runpy>;<module>@" PACKAGES "train/__main__.py" READ_CSV,
         "<module> (__main__.py:1) via pandas"},
        {SERVER "import_module@" STDLIB "importlib/__init__.py;create@" PACKAGES "shop/wsgi.py",
         "create (wsgi.py:1) < run"},
        {SERVER "dispatch@" PACKAGES "flask/app.py;export@" PACKAGES "shop/views.py" READ_CSV,
         "export (views.py:1) via pandas < run"},
        /* Code outside the packages still comes first. */
        {SERVER "hook@/etc/site.py;log@" PACKAGES "gunicorn/log.py",
         "hook (site.py:1) via gunicorn"},
        /* A script in another bin directory is no launcher. */
        {"<module>@/home/ann/bin/job" READ_CSV, "<module> (job:1) via pandas"},
    };
    assert_sites(LANGUAGE_PYTHON, "", cases, COUNT_OF(cases));
}

static void views_change_the_site(void **) {
    static const char stack[] =
        EVALUATE "main@job.py;load@util/io.py;PyList_New!/usr/bin/python3.13";
    static const char *const views[][2] = {
        {"--frames native", "PyList_New < _PyEval_EvalFrameDefault"},
        {"--frames script", "load (io.py:1) < main"},
        {"--hide util/", "main (job.py:1)"},
        {"--hide til/", "load (io.py:1) < main"}};
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        const char *const cases[][2] = {{stack, views[i][1]}};
        assert_sites(LANGUAGE_PYTHON, views[i][0], cases, 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(python_libraries_are_skipped_and_named),
        cmocka_unit_test(only_own_native_code_is_a_site),
        cmocka_unit_test(an_installed_application_has_its_own_sites),
        cmocka_unit_test(views_change_the_site),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
