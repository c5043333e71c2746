#include "shared/pipeline/frame_visibility.h"

#include "shared/core/function_names.h"
#include "shared/pipeline/inline_frames.h"

#include <string.h>

/* Each list has space-separated prefixes. A row applies if the model has frames of its language. */
static const struct interpreter {
    enum language language;
    const char *modules;   /* base names; their frames without a symbol are evaluation frames too */
    const char *functions; /* in any module, since an interpreter can be linked statically */
    const char *module_functions; /* only in `modules`, since a program can also use these names */
} interpreters[] = {
    {LANGUAGE_PYTHON, "python3 libpython3",
     "_PyEval_ PyEval_Eval _TAIL_CALL_ PyObject_Call _PyObject_Call PyObject_Vectorcall "
     "_PyObject_Vectorcall _PyObject_FastCall _PyObject_MakeTpCall PyVectorcall_ _PyVectorcall_ "
     "_PyFunction_Vectorcall _Py_VectorCall _Py_BuiltinCall _Py_CallBuiltin _PyCallMethod "
     "PyCFunction_Call PyGen_am_send PyIter_Send PyRun_ _PyRun_ Py_RunMain Py_BytesMain pymain_ "
     "pyrun_",
     "method_vectorcall cfunction_ vectorcall_ object_vacall call_function do_call_core slot_tp_ "
     "type_call gen_send gen_iternext run_mod run_eval_code_obj builtin_exec trace_call_function "
     "context_run thread_run pythread_wrapper"},
};

static bool has_any_prefix(const char *text, const char *prefixes) {
    for (size_t length; *(prefixes += strspn(prefixes, " ")); prefixes += length) {
        length = strcspn(prefixes, " ");
        if (strncmp(text, prefixes, length) == 0)
            return true;
    }
    return false;
}

static bool is_in_use(const struct model *model, const struct interpreter *interpreter) {
    return model->languages & 1U << interpreter->language;
}

static bool has_module(const struct model *model, const struct interpreter *interpreter,
                       uint32_t module) {
    const char *path = model_get_string(model, model->modules.items[module].path);
    return has_any_prefix(path_get_basename(path), interpreter->modules);
}

bool module_is_interpreter(const struct model *model, uint32_t module) {
    for (size_t i = 0; i < COUNT_OF(interpreters); i++)
        if (is_in_use(model, &interpreters[i]) && has_module(model, &interpreters[i], module))
            return true;
    return false;
}

static bool is_evaluation_function(const struct model *model, uint32_t frame, size_t position) {
    const char *name =
        model_get_string(model, model_get_location(model, frame, (uint32_t)position).function);
    for (const struct interpreter *row = interpreters; row < interpreters + COUNT_OF(interpreters);
         row++)
        if (is_in_use(model, row) && (has_any_prefix(name, row->functions) ||
                                      (has_module(model, row, model->frames.items[frame].module) &&
                                       (!*name || has_any_prefix(name, row->module_functions)))))
            return true;
    return false;
}

/* Includes what is inlined into an evaluation function. A stack has the script frames after the
 * whole native frame, so that would appear to be their caller. */
static bool is_evaluation_frame(const struct model *model, uint32_t frame, size_t position) {
    for (size_t outer = 0; outer <= position; outer++)
        if (is_evaluation_function(model, frame, outer))
            return true;
    return false;
}

/* Spans, markers and imported frames are neither native nor script frames, so they stay. */
static bool is_selected(enum frame_selection selection, const struct model *model, uint32_t frame,
                        size_t position) {
    const struct frame *entry = &model->frames.items[frame];
    if (entry->kind != FRAME_CODE)
        return selection != FRAMES_NATIVE || model_get_frame_language(entry) == LANGUAGE_NONE;
    return selection == FRAMES_NATIVE ||
           (selection == FRAMES_ALL && !is_evaluation_frame(model, frame, position));
}

bool query_hides_frame(const struct query *query, struct model *model, uint32_t frame,
                       size_t position) {
    if (model->languages &&
        !is_selected(query ? query->frames : FRAMES_ALL, model, frame, position))
        return true;
    for (size_t i = 0; query && i < query->hide.count; i++)
        if (pattern_matches_frame(query->hide.items[i], model, frame, position))
            return true;
    return false;
}
