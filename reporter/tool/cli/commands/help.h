/* Prints help, wrapped to the terminal's width. */
#pragma once
#include "tool/cli/framework/command.h"

#include <stdio.h>

void help_print_overview(FILE *out);
void help_print_command(FILE *out, const struct command *command);
