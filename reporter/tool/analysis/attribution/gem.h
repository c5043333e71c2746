/* The gem that a Ruby source file belongs to, by the rules of the `memory` gem. */
#pragma once
#include "shared/core/model.h"

/* `path` is a string id. Returns the string id of, for example, "rack-2.2.4", "shop/app" or
 * "other". */
uint32_t gem_find_name(struct model *model, uint32_t path);
