/* What the benchmark programs share. Each prints one line, "figure NUMBER". */
#include "harness.h"

static inline void print_figure(double figure)
{
	printf("figure %f\n", figure);
	fflush(stdout);
}

static inline void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	CHECK(!sched_setaffinity(0, sizeof(set), &set), "cannot run on CPU %d", cpu);
}
