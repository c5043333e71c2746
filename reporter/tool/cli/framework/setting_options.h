/* The options of OPTIONS_SETTINGS. */
#pragma once
#include "shared/core/settings.h"
#include "tool/cli/framework/command.h"

/* Puts them into the environment, and then reads and validates all settings from there. */
bool invocation_read_settings(const struct invocation *invocation, struct settings *settings,
                              struct error *error);
