/*
 * Many connections, which must leave nothing behind at either end.
 *
 *   scale            serve on port 7471
 *   scale ADDRESS    be its client
 */
#include "rdma_cm/cm.h"

#include <dirent.h>
#include <malloc.h>

enum { SERVICE = 7471, CONNECTIONS = 1000, SLACK_BYTES = 32 * CONNECTIONS };

/* How many connections are open at once in each round. The first two warm the tables up. */
static const int rounds[] = { CONNECTIONS, 1, CONNECTIONS, 1 };

static const char *server_ip;
static struct rdma_cm_id *ids[CONNECTIONS], *listener;
static struct rdma_event_channel *channel;
static struct ibv_cq *cq;

struct usage {
	long descriptors, mappings, heap;
};

static struct usage usage(void)
{
	struct mallinfo2 heap = mallinfo2();
	struct usage found = { .heap = heap.uordblks + heap.hblkhd };
	DIR *descriptors = MAKE(opendir("/proc/self/fd"));
	FILE *maps = MAKE(fopen("/proc/self/maps", "r"));

	while (readdir(descriptors))
		found.descriptors++;
	for (int c; (c = getc(maps)) != EOF;)
		found.mappings += c == '\n';
	closedir(descriptors);
	fclose(maps);
	return found;
}

static struct rdma_cm_id *equipped(struct rdma_cm_id *id)
{
	cq = cq ?: MAKE(ibv_create_cq(id->verbs, 2 * CONNECTIONS, NULL, NULL, 0));
	return with_qp(id, cq);
}

static void await_completions(int count)
{
	while (count--)
		expect_status(cq, 0, IBV_WC_SUCCESS);
}

/* Each connection brings one message. The server hangs up once it has them all. */
static void serve(int count)
{
	for (int accepted = 0, established = 0; established < count;) {
		struct rdma_cm_event event = next_event(channel, RDMA_CM_EVENT_ESTABLISHED).is;

		if (event.event == RDMA_CM_EVENT_ESTABLISHED) {
			established++;
			continue;
		}
		CHECK(event.event == RDMA_CM_EVENT_CONNECT_REQUEST && accepted < count, "%s",
		      rdma_event_str(event.event));
		ids[accepted++] = equipped(event.id);
		CM(rdma_post_recvv(event.id, NULL, NULL, 0));
		CM(rdma_accept(event.id, NULL));
	}
	await_completions(count);
	for (int i = 0; i < count; i++)
		discard(ids[i]);
}

static void call(int count)
{
	for (int i = 0; i < count; i++)
		ids[i] = equipped(resolve(make_id(channel, RDMA_PS_TCP), server_ip, SERVICE));
	for (int i = 0; i < count; i++)
		CM(rdma_connect(ids[i], NULL));
	for (int i = 0; i < count; i++)
		EXPECT(channel, ESTABLISHED);
	for (int i = 0; i < count; i++)
		CM(rdma_post_sendv(ids[i], NULL, NULL, 0, 0));
	await_completions(count);
	for (int i = 0; i < count; i++) {
		struct rdma_cm_id *id = EXPECT(channel, DISCONNECTED).is.id;

		CM(rdma_disconnect(id));
		discard(id);
	}
}

static void connections_leave_nothing_behind(void)
{
	struct usage before = { 0 };

	listener = listen_at(server_ip ? "127.0.0.1" : "::", server_ip ? 0 : SERVICE, RDMA_PS_TCP);
	channel = listener->channel;
	for (size_t round = 0; round < COUNT(rounds); round++) {
		STEP("round %zu", round);
		if (round == 2)
			before = usage();
		for (int made = 0; made < CONNECTIONS; made += rounds[round])
			(server_ip ? call : serve)(rounds[round]);
	}
	struct usage after = usage();

	note("descriptors %+ld, mappings %+ld, heap bytes %+ld", after.descriptors - before.descriptors,
	     after.mappings - before.mappings, after.heap - before.heap);
	CHECK(after.descriptors <= before.descriptors && after.mappings <= before.mappings + 8 &&
	      after.heap <= before.heap + SLACK_BYTES, "%s", report->notes);
}

int main(int argc, char **argv)
{
	static const struct test_case only = LONG_CASE(connections_leave_nothing_behind);

	server_ip = argc > 1 ? argv[1] : NULL;
	return run_cases(&only, 1, 1, argv);
}
