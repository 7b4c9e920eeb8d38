/* Peers that die, stop or write garbage. */
#include "stream.h"

static void kill_one_peer(unsigned round)
{
	struct peer victim = spawn_afresh(stream_peer);
	struct stream s = open_stream(victim.fd);
	int status;

	for (double until = now() + pattern(round, 3) * 20e-6; now() < until;)
		CHECK(pump(&s), "failed too early: %s", ibv_wc_status_str(s.failure));
	status = kill_and_reap(victim);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "the peer ended with %#x", status);
	expect_failure(&s);
	CHECK(s.failure == IBV_WC_RETRY_EXC_ERR || s.failure == IBV_WC_WR_FLUSH_ERR, "failed with %s",
	      ibv_wc_status_str(s.failure));
	expect_state(s.end.qp, IBV_QPS_ERR);
	destroy_end(&s.end);
}

static void peers_killed_under_load(void)
{
	struct footprint before;

	kill_one_peer(0);
	before = footprint();
	for (unsigned round = 1; round < 300; round++) {
		STEP("peer %u", round);
		kill_one_peer(round);
	}
	expect_no_leak(before);
}

/* The kill lands anywhere from opening the device to the first packets. */
static void peers_killed_while_they_start(void)
{
	struct footprint before;
	PAIR(a, b);

	expect_working(&a, &b);
	before = footprint();
	for (unsigned round = 0; round < 100; round++) {
		struct peer victim = spawn_afresh(stream_peer);

		tell(victim.fd, b.qp->qp_num);
		tell(victim.fd, 0);
		tell(victim.fd, 0);
		usleep(round * 60);
		kill_and_reap(victim);
		expect_working(&a, &b);
	}
	expect_no_leak(before);
}

/* Serves a stream, but sleeps between polls to leave the CPU to others. */
static void gentle_peer(int fd)
{
	struct stream s = open_stream(fd);

	while (pump(&s))
		usleep(200);
	FAIL("the peer's connection failed: %s", ibv_wc_status_str(s.failure));
}

static void stopped_peer_is_waited_for(void)
{
	struct peer sleeper = spawn(gentle_peer), other = spawn(gentle_peer);
	struct stream held = open_stream(sleeper.fd), flowing = open_stream(other.fd);

	expect_rounds(&held, 10);
	kill(sleeper.pid, SIGSTOP);
	waitpid(sleeper.pid, NULL, WUNTRACED);
	/* Enough to fill the ring, aimed at a part of the buffer that the stream leaves alone. */
	for (int i = 0; i < 12; i++)
		post(&held.end, 9, IBV_WR_RDMA_WRITE, sge_at(&held.end, SPARE, SPARE_BYTES),
		     (struct target){ held.theirs.addr + SPARE, held.theirs.rkey });
	for (double until = now() + 10; now() < until; usleep(50000)) {
		expect_rounds(&flowing, 1);
		CHECK(pump(&held), "the stopped peer's connection failed: %s", ibv_wc_status_str(held.failure));
	}
	kill(sleeper.pid, SIGCONT);
	expect_rounds(&held, 20);
	kill_and_reap(sleeper);
	kill_and_reap(other);
}

/* Overwrites some words of each ring that this process shares. Returns how many rings it found. */
static int garble_rings(unsigned *seed)
{
	FILE *maps = MAKE(fopen("/proc/self/maps", "r"));
	char line[512], rights[5];
	uintptr_t start, end;
	int rings = 0;

	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "memfd:ferroce-ring") || sscanf(line, "%lx-%lx %4s", &start, &end, rights) != 3 ||
		    rights[1] != 'w')
			continue;
		rings++;
		for (int i = 0; i < 300; i++) {
			/* Indices and headers are near the start. */
			size_t words = (end - start) / 4 >> rand_r(seed) % 12;
			uint32_t *word = (uint32_t *)start + rand_r(seed) % words;

			*word = i % 2 ? *word ^ 1u << rand_r(seed) % 32 : (uint32_t)rand_r(seed) * 3;
		}
	}
	fclose(maps);
	return rings;
}

static void garbling_peer(int fd)
{
	unsigned seed = hear(fd);
	struct stream s = open_stream(fd);

	s.may_be_garbled = true;
	expect_rounds(&s, 2);
	hear(fd);
	for (int i = 0; i < 20; i++) {
		CHECK(garble_rings(&seed), "found no ring");
		for (double until = now() + 1e-3; now() < until;)
			pump(&s);
	}
	tell(fd, 0);
	pause();
}

static void garbage_in_a_ring_harms_only_that_connection(void)
{
	struct peer bystander = spawn(gentle_peer);
	struct stream clean = open_stream(bystander.fd);

	for (unsigned seed = 0; seed < 30; seed++) {
		struct peer garbler = spawn_afresh(garbling_peer);
		struct stream s;

		STEP("seed %u", seed);
		tell(garbler.fd, seed);
		s = open_stream(garbler.fd);
		expect_rounds(&s, 3);
		s.may_be_garbled = true;
		tell(garbler.fd, 0);
		while (!readable(garbler.fd, 0))
			pump(&s);
		hear(garbler.fd);
		expect_rounds(&clean, 2);
		kill_and_reap(garbler);
		expect_failure(&s);
		destroy_end(&s.end);
	}
	kill_and_reap(bystander);
}

static const struct test_case cases[] = {
	LONG_CASE(peers_killed_under_load),
	LONG_CASE(peers_killed_while_they_start),
	LONG_CASE(stopped_peer_is_waited_for),
	LONG_CASE(garbage_in_a_ring_harms_only_that_connection),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
