/* Posts that must be refused. */
#include "harness.h"

/* post_recv gives EINVAL in RESET and ENOMEM when full, and queues neither. */
static void recv_in_reset_and_full(void)
{
	struct end a = make_end((struct options){ 0 }), b = make_end(a.options);
	struct ibv_sge sge = sge_at(&b, 0, 32);
	struct ibv_recv_wr wr = { .wr_id = 5000, .sg_list = &sge, .num_sge = 1 }, *bad = NULL;
	unsigned posted;
	int err;

	err = ibv_post_recv(b.qp, &wr, &bad);
	CHECK(err == EINVAL, "in RESET: returned %d, not EINVAL", err);
	connect_ends(&a, &b);
	for (posted = 0, err = 0; !err && posted < 4096; posted += !err) {
		wr.wr_id = posted;
		err = ibv_post_recv(b.qp, &wr, &bad);
	}
	CHECK(posted >= b.cap.max_recv_wr, "only %u of %u receives fit", posted, b.cap.max_recv_wr);
	CHECK(err == ENOMEM, "when full: returned %d, not ENOMEM", err);
	expect_refusal(err, bad, &wr);
	for (unsigned i = 0; i < posted; i++) {
		fill(a.buf, 32, i);
		post(&a, i, IBV_WR_SEND, sge_at(&a, 0, 32), NOWHERE);
		expect_done(a.send_cq, i, IBV_WC_SEND);
		expect_message(&b, i, 0, 32, i);
	}
	expect_working(&a, &b);
}

/* A list stops at its bad request with a positive errno; what came before runs. */
static void post_errors_are_positive(void)
{
	for (int shared = 0; shared < 2; shared++) {
		struct ibv_srq_attr srq_attr = { 0 };
		struct ibv_srq *srq = shared ? make_srq(&srq_attr) : NULL;
		PAIR(a, b, .srq = srq);
		static struct ibv_sge from[1024], to[1024];
		struct ibv_send_wr sends[3], *bad_send = NULL;
		struct ibv_recv_wr recvs[3], *bad_recv = NULL;
		int err;

		for (size_t i = 0; i < COUNT(from); i++) {
			from[i] = sge_at(&a, 0, 32);
			to[i] = sge_at(&b, 0, 32);
		}
		for (int i = 0; i < 3; i++) {
			sends[i] = request(i, IBV_WR_SEND, from, NOWHERE);
			sends[i].next = i < 2 ? &sends[i + 1] : NULL;
			recvs[i] = (struct ibv_recv_wr){ i, i < 2 ? &recvs[i + 1] : NULL, to, 1 };
		}
		sends[1].num_sge = a.cap.max_send_sge + 1;
		recvs[1].num_sge = (shared ? srq_attr.max_sge : b.cap.max_recv_sge) + 1;
		fill(a.buf, 32, 1);

		STEP("too many SGEs for the %s", shared ? "SRQ" : "receive queue");
		err = shared ? ibv_post_srq_recv(srq, recvs, &bad_recv) :
			       ibv_post_recv(b.qp, recvs, &bad_recv);
		expect_refusal(err, bad_recv, &recvs[1]);
		STEP("too many SGEs for the send queue");
		err = ibv_post_send(a.qp, sends, &bad_send);
		expect_refusal(err, bad_send, &sends[1]);
		STEP("afterwards");
		expect_done(a.send_cq, 0, IBV_WC_SEND);
		expect_message(&b, 0, 0, 32, 1);
		expect_working(&a, &b);
	}
}

/* post_recv sets bad_wr when it refuses a QP in RESET, or one that uses an SRQ. */
static void recv_refusal_sets_bad_wr(void)
{
	for (int shared = 0; shared < 2; shared++) {
		struct end a = make_end((struct options){ .srq = shared ? make_srq(NULL) : NULL });
		struct end b = make_end(a.options);
		struct ibv_sge sge = sge_at(&b, 0, 32);
		struct ibv_recv_wr wr = { .wr_id = 1, .sg_list = &sge, .num_sge = 1 }, *bad = NULL;
		int err;

		STEP(shared ? "QP with an SRQ" : "QP in RESET");
		if (shared)
			connect_ends(&a, &b);
		err = ibv_post_recv(b.qp, &wr, &bad);
		expect_refusal(err, bad, &wr);
		if (!shared)
			connect_ends(&a, &b);
		expect_working(&a, &b);
	}
}

static const struct test_case cases[] = {
	CASE(recv_in_reset_and_full),
	CASE(post_errors_are_positive),
	CASE(recv_refusal_sets_bad_wr),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
