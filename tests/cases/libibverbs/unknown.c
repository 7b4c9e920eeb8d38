/*
 * Preloaded, this makes the real libibverbs look like a release that has one more op without a new
 * ABI number: the provider is handed a verbs_set_ops that reads its table one slot off.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

static void (*set_ops)(void *context, void **ops);

static void set_shifted_ops(void *context, void **ops)
{
	set_ops(context, ops + 1);
}

void *dlsym(void *library, const char *name)
{
	void *(*look_up)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");

	/* This must be optimised into a tail call, so that RTLD_NEXT keeps its meaning. */
	if (strcmp(name, "verbs_set_ops"))
		return look_up(library, name);
	set_ops = look_up(library, name);
	return set_shifted_ops;
}
