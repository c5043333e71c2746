/* Embeds the files of assets/ as NUL-terminated strings, and combines them into one document. */
#include "tool/viewer/page.h"

#include <string.h>

static const char asset_markup[] = {
#embed "assets/page.html" suffix(, )
    0};

static const char asset_style[] = {
#embed "assets/page.css" suffix(, )
    0};

/* The page's ES modules, concatenated in dependency order. */
static const char asset_modules[] = {
#embed "assets/dom.js" suffix(, )
#embed "assets/format.js" suffix(, )
#embed "assets/state.js" suffix(, )
#embed "assets/api.js" suffix(, )
#embed "assets/inspector.js" suffix(, )
#embed "assets/headline.js" suffix(, )
#embed "assets/filters.js" suffix(, )
#embed "assets/empty_states.js" suffix(, )
#embed "assets/timeline.js" suffix(, )
#embed "assets/resident_chart.js" suffix(, )
#embed "assets/flame.js" suffix(, )
#embed "assets/table.js" suffix(, )
#embed "assets/histograms.js" suffix(, )
#embed "assets/holders.js" suffix(, )
#embed "assets/flame_panel.js" suffix(, )
#embed "assets/table_panels.js" suffix(, )
#embed "assets/main.js" suffix(, )
    0};

void page_write_start(FILE *out) {
    const char *head_end = strstr(asset_markup, "</head>");
    const char *body_end = strstr(head_end, "</body>");
    fprintf(out, "%.*s<style>\n%s</style>\n%.*s", (int)(head_end - asset_markup), asset_markup,
            asset_style, (int)(body_end - head_end), head_end);
}

/* A page opened from a file cannot import modules, so they are concatenated and their import
 * statements removed. Their top-level names must therefore be unique. */
void page_write_end(FILE *out) {
    fputs("<script type=\"module\">\n", out);
    const char *rest = asset_modules;
    for (const char *import; (import = strstr(rest, "\nimport ")); rest = strchr(import, ';') + 1)
        fwrite(rest, 1, (size_t)(import - rest), out);
    fprintf(out, "%s</script>\n%s", rest, strstr(asset_markup, "</body>"));
}
