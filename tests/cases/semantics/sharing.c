/* QPs share the link between two processes, and must not notice each other on it. */
#include "scenario.h"

enum { STREAM_DEPTH = 64, STREAM_BYTES = 65536 };

/* A second connection between the lanes of a and b. */
#define PAIR_BESIDE(c, d, a, b, ...) \
	struct end c = make_end((struct options){ .recv_cq = (a).recv_cq, __VA_ARGS__ }), \
		   d = make_end((struct options){ .send_cq = (b).recv_cq, __VA_ARGS__ }); \
	connect_ends(&c, &d)

/* On one core each side finds all that the other did at once, so no gap opens by chance. */
static void keep_to_one_core(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	CHECK(!sched_setaffinity(0, sizeof(one), &one), "sched_setaffinity: %s", strerror(errno));
}

static void passes_a_stream(enum ibv_wr_opcode opcode)
{
	keep_to_one_core();
	PAIR(a, b, .depth = STREAM_DEPTH);
	PAIR_BESIDE(c, d, a, b);
	struct ibv_wc wc;

	expect_working(&a, &b);
	for (int i = 0; i < STREAM_DEPTH; i++)
		post(&a, 1, opcode, sge_at(&a, 0, STREAM_BYTES), target_at(&b, 0));
	post(&c, 2, opcode, sge_at(&c, 0, STREAM_BYTES), target_at(&d, 0));
	for (int passed = 0; !ibv_poll_cq(c.send_cq, 1, &wc); ibv_poll_cq(b.recv_cq, 1, &wc)) {
		CHECK(passed < 4 * STREAM_DEPTH, "%d requests of another QP went first", passed);
		for (; ibv_poll_cq(a.send_cq, 1, &wc); passed++)
			post(&a, 1, opcode, sge_at(&a, 0, STREAM_BYTES), target_at(&b, 0));
	}
	CHECK(wc.status == IBV_WC_SUCCESS, "%s", ibv_wc_status_str(wc.status));
}

static void write_passes_a_stream_of_writes(void)
{
	passes_a_stream(IBV_WR_RDMA_WRITE);
}

static void read_passes_a_stream_of_reads(void)
{
	passes_a_stream(IBV_WR_RDMA_READ);
}

/* Were the link held for each of these messages, they would outlast the case. */
static void neglected_qp_holds_the_link_only_once(void)
{
	PAIR(a, b);
	PAIR_BESIDE(c, d, a, b, .type = IBV_QPT_UC);

	for (int i = 0; i < 16; i++)
		post_recv(&d, i, 0, STREAM_BYTES);
	for (int i = 0; i < 2000; i++)
		perform(&c, IBV_WR_SEND, sge_at(&c, 0, 20000), NOWHERE, IBV_WC_SUCCESS);
	expect_working(&a, &b);
}

static void receive_once(int fd)
{
	struct end e = make_end((struct options){ 0 });

	connect_across(&e, fd);
	post_recv(&e, 1, 0, 64);
	tell(fd, 0);
	expect_done(e.recv_cq, 1, IBV_WC_RECV);
}

/* The new peer has no receive, and the same PSNs as the former. */
static void former_peer_acknowledges_nothing(void)
{
	struct peer former = spawn(receive_once);
	struct end a = make_end((struct options){ 0 }), b = make_end(a.options);

	connect_across(&a, former.fd);
	hear(former.fd);
	kill(former.pid, SIGSTOP);
	waitpid(former.pid, NULL, WUNTRACED);
	post(&a, 1, IBV_WR_SEND, sge_at(&a, 0, 64), NOWHERE);
	reconnect(&a, &b);
	fill(a.buf, 64, 2);
	post(&a, 2, IBV_WR_SEND, sge_at(&a, 0, 64), NOWHERE);
	kill(former.pid, SIGCONT);
	join(former);
	expect_quiet(a.send_cq);
	post_recv(&b, 2, 0, 64);
	expect_message(&b, 2, 0, 64, 2);
	expect_done(a.send_cq, 2, IBV_WC_SEND);
}

enum { MEMBERS = 12, BURST = 120, DATAGRAM_BYTES = 4096, MULTICAST = 0xffffff };

static const union ibv_gid GROUP = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

static void member(int fd)
{
	struct end e = make_end((struct options){ .type = IBV_QPT_UD, .depth = BURST });

	connect_end(&e, 0);
	MUST(ibv_attach_mcast(e.qp, &GROUP, 0));
	for (int i = 0; i < BURST; i++)
		post_recv(&e, i, 0, GRH_BYTES + DATAGRAM_BYTES);
	tell(fd, 0);
	hear(fd);
	for (int i = 0; i < BURST; i++)
		expect_done(e.recv_cq, i, IBV_WC_RECV);
}

/* All the copies together are more than one post sends before it returns. */
static void burst_reaches_every_member_of_a_group(void)
{
	struct peer members[MEMBERS];
	struct ibv_send_wr burst[BURST];

	for (int i = 0; i < MEMBERS; i++)
		hear((members[i] = spawn(member)).fd);

	struct end e = make_end((struct options){ .type = IBV_QPT_UD, .depth = BURST });
	struct ibv_sge sge = sge_at(&e, 0, DATAGRAM_BYTES);
	struct ibv_ah_attr address = own_address();

	connect_end(&e, 0);
	address.grh.dgid = GROUP;
	struct ibv_ah *ah = MAKE(ibv_create_ah(dev.pd, &address));

	for (int i = 0; i < BURST; i++) {
		burst[i] = request(i, IBV_WR_SEND, &sge, NOWHERE);
		burst[i].wr.ud.ah = ah;
		burst[i].wr.ud.remote_qpn = MULTICAST;
		burst[i].wr.ud.remote_qkey = QKEY;
		burst[i].next = i + 1 < BURST ? &burst[i + 1] : NULL;
	}
	post_wr(&e, burst);
	for (int i = 0; i < BURST; i++)
		expect_done(e.send_cq, i, IBV_WC_SEND);
	for (int i = 0; i < MEMBERS; i++) {
		tell(members[i].fd, 0);
		join(members[i]);
	}
}

static const struct test_case cases[] = {
	CASE(write_passes_a_stream_of_writes),
	CASE(read_passes_a_stream_of_reads),
	CASE(neglected_qp_holds_the_link_only_once),
	CASE(former_peer_acknowledges_nothing),
	CASE(burst_reaches_every_member_of_a_group),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
