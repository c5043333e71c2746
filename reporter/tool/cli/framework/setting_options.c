#include "tool/cli/framework/setting_options.h"

#include <stdlib.h>
#include <unistd.h>

/* Puts the options into the environment, where they override inherited settings. */
static bool export_options(const struct invocation *invocation, struct error *error) {
    for (size_t i = 0; i < setting_count; i++) {
        const struct setting *setting = &setting_table[i];
        const char *value = invocation_get_value(invocation, setting->option);
        if (!value)
            continue;
        value = setting->argument ? value : "1";
        struct settings scratch;
        if (*value && !setting->parse(&scratch, value, error))
            return error_wrap(error, "--%s", setting->option);
        setenv(setting->variable, value, 1);
    }
    return true;
}

bool invocation_read_settings(const struct invocation *invocation, struct settings *settings,
                              struct error *error) {
    /* The library warns about unknown variables itself. */
    struct error unknown_name;
    if (!export_options(invocation, error) ||
        !settings_read(settings, environ, &unknown_name, error))
        return false;
    struct query query;
    bool valid = query_parse_live(&query, settings->filter, error);
    query_free(&query);
    bool is_option = invocation_get_value(invocation, "filter") != nullptr;
    return valid || error_wrap(error, "%s", is_option ? "--filter" : "HEAPTAP_FILTER");
}
