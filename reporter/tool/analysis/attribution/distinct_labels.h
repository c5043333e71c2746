/* Makes the labels of a list's rows distinct. Each resulting label matches its row as a NAME. */
#pragma once
#include "shared/core/model.h"

/* Both are string ids. `label` may have a suffix such as " (file.c)" after the shortened name. */
struct labeled_name {
    uint32_t name, label;
};
typedef ARRAY(struct labeled_name) labeled_name_list;

/* Replaces each label that rows with different names share. For functions it uses the first
 * enum name_form that tells a row from the others; for other rows, the full name. */
void labels_make_distinct(struct model *model, labeled_name_list *rows, bool are_functions);
