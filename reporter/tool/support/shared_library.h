/* Libraries that only one command needs are loaded by that command. With their dependencies,
 * libcurl and libmicrohttpd would double the time that every command takes to start. */
#pragma once

/* Loads the library if necessary. If it or `function` is missing, prints an error and exits. */
void *shared_library_get_function(const char *soname, const char *function);

/* The function `name` of the library `soname`, with the type of its declaration. */
#define LIBRARY_FUNCTION(soname, name) ((typeof(&(name)))shared_library_get_function(soname, #name))
