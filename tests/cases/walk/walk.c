/*
 * A seeded random walk over the verbs API, checked against a model. Two processes each run several
 * walkers; a walker has one connection within its process and one to the other.
 *
 *   WALK_SECONDS   how long to walk after warming up (default 3)
 *   WALK_SEED      fixes each walker's choices (default 1)
 *   WALK_FAULTS    set this when running with --fault
 */
#include "walker.h"

enum { PROCESSES = 2, WALKERS = 2, LINKS = PROCESSES, WARM_UP_STEPS = 500 };

/* By the walker's process, the walker, and the target's process. The walker has end 0. */
static int sockets[PROCESSES][WALKERS][LINKS][2];
static int this_process;
static unsigned seed;
static double seconds;
static atomic_ulong steps;
static atomic_bool finished;

static void *walk(void *number)
{
	intptr_t walker = (intptr_t)number;
	struct link *links = calloc(LINKS, sizeof(*links));

	memcpy(random_state, (unsigned short[]){ this_process * WALKERS + walker, seed, seed >> 16 }, 6);
	for (int i = 0; i < LINKS; i++) {
		links[i].fd = sockets[this_process][walker][i][0];
		links[i].end = walk_end();
		connect_link(&links[i]);
		change_grant(&links[i]);
	}
	for (; !finished; steps++)
		take_step(&links[below(LINKS)]);
	for (int i = 0; i < LINKS; i++) {
		compare_memory(&links[i]);
		tell(links[i].fd, FINISH);
	}
	free(links);
	return NULL;
}

static void discard_events_for(double duration)
{
	struct ibv_async_event event;

	for (double deadline = now() + duration; now() < deadline;)
		if (readable(dev.context->async_fd, 0.05) && !ibv_get_async_event(dev.context, &event))
			ibv_ack_async_event(&event);
}

static void run_process(void)
{
	pthread_t threads[WALKERS * (1 + PROCESSES)], *next = threads;
	struct footprint warm;

	open_device();
	fcntl(dev.context->async_fd, F_SETFL, O_NONBLOCK);
	for (intptr_t walker = 0; walker < WALKERS; walker++) {
		for (int from = 0; from < PROCESSES; from++)
			*next++ = start_thread(serve_walker, (void *)(intptr_t)sockets[from][walker][this_process][1]);
		*next++ = start_thread(walk, (void *)walker);
	}
	while (steps < WARM_UP_STEPS)
		discard_events_for(0.05);
	warm = footprint();
	discard_events_for(seconds);
	finished = true;
	while (next > threads)
		pthread_join(*--next, NULL);
	expect_no_leak(warm);
	note("%lu steps, %ld to %ld KiB", steps, warm.resident_kib, footprint().resident_kib);
}

static void second_process(int fd)
{
	this_process = 1;
	run_process();
}

static void random_walk(void)
{
	struct peer other;

	STEP("seed %u", seed);
	for (int (*pair)[2] = &sockets[0][0][0]; pair < &sockets[0][0][0] + PROCESSES * WALKERS * LINKS; pair++)
		CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, *pair), "socketpair: %s", strerror(errno));
	other = spawn(second_process);
	run_process();
	join(other);
}

int main(int argc, char **argv)
{
	seconds = atof(getenv("WALK_SECONDS") ?: "3");
	seed = strtoul(getenv("WALK_SEED") ?: "1", NULL, 0);
	packets_are_lost = getenv("WALK_FAULTS");

	const struct test_case walk = { "random_walk", random_walk, 2 + seconds / case_seconds };

	return run_cases(&walk, 1, argc, argv);
}
