/* Posting in each QP state. */
#include "harness.h"

static void write_before_rts(bool builder)
{
	struct end a = make_end((struct options){
		.send_ops = builder ? IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND : 0 });
	struct end b = make_end(a.options);
	struct ibv_sge sge = sge_at(&a, 0, 8);
	struct ibv_send_wr wr = request(0, IBV_WR_RDMA_WRITE, &sge, target_at(&b, 0)), *bad = NULL;
	int err;

	connect_end(&b, a.qp->qp_num);
	MUST(to_init(&a));
	MUST(to_rtr(&a, b.qp->qp_num));
	fill(a.buf, 8, 1);
	err = builder ? write_batch(&a, &b, 1) : ibv_post_send(a.qp, &wr, &bad);
	CHECK(err, "a request was accepted in RTR");

	STEP("request 0 was refused in RTR");
	MUST(to_rts(&a));
	post(&a, 1, IBV_WR_RDMA_WRITE, sge, target_at(&b, 4096));
	expect_done(a.send_cq, 1, IBV_WC_RDMA_WRITE);
	expect_data(b.buf + 4096, 8, 1);
	expect_untouched(b.buf, 8);
	if (!builder)
		expect_refusal(err, bad, &wr);
}

/* post_send before RTS is refused with bad_wr set, and the request never runs. */
static void post_send_before_rts(void)
{
	write_before_rts(false);
}

/* wr_complete before RTS fails, and the batch never runs. */
static void wr_complete_before_rts(void)
{
	write_before_rts(true);
}

/* A request posted in SQD waits, then runs on the return to RTS with no further post. */
static void post_in_sqd(void)
{
	PAIR(a, b);
	double deadline;

	/* No earlier traffic: its retransmission timer would wake a stalled queue. */
	MUST_OR_SKIP(set_state(a.qp, IBV_QPS_SQD));
	for (deadline = now() + patience(); query_state(a.qp).sq_draining; usleep(1000))
		CHECK(now() < deadline, "an empty send queue never drained");

	STEP("in SQD");
	fill(a.buf, 100, 1);
	post_recv(&b, 1, 0, 100);
	post(&a, 1, IBV_WR_SEND, sge_at(&a, 0, 100), NOWHERE);
	expect_quiet(b.recv_cq);
	STEP("back in RTS");
	MUST(set_state(a.qp, IBV_QPS_RTS));
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_message(&b, 1, 0, 100, 1);
}

/* A receive posted in ERR is flushed or refused, never kept in silence. */
static void recv_in_error(void)
{
	PAIR(a, b);
	struct ibv_sge sge = sge_at(&b, 0, 32);
	struct ibv_recv_wr wr = { .wr_id = 2, .sg_list = &sge, .num_sge = 1 }, *bad = NULL;
	int err;

	post_recv(&b, 1, 0, 32);
	MUST(set_state(b.qp, IBV_QPS_ERR));
	expect_status(b.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	expect_quiet(b.recv_cq);

	STEP("posted in ERR");
	err = ibv_post_recv(b.qp, &wr, &bad);
	if (err)
		expect_refusal(err, bad, &wr);
	else
		expect_status(b.recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
	note(err ? "refused" : "flushed");
	expect_quiet(b.recv_cq);
	expect_untouched(b.buf, 32);
}

/* Going to ERR completes all 128 requests once, in order, with no success after a flush. */
static void error_flushes_in_order(void)
{
	enum { DEPTH = 128, RECEIVES = 64, SIZE = 256 };

	for (int round = 0; round < 8; round++) {
		PAIR(a, b, .depth = DEPTH);
		int sent = 0;

		STEP("round %d", round);
		for (int i = 0; i < DEPTH; i++) {
			fill(a.buf + i * SIZE, SIZE, i);
			post_recv(&a, i, DEPTH * SIZE, SIZE);
			if (i < RECEIVES)
				post_recv(&b, i, i * SIZE, SIZE);
		}
		for (int i = 0; i < DEPTH; i++)
			post(&a, i, IBV_WR_SEND, sge_at(&a, i * SIZE, SIZE), NOWHERE);
		usleep(round * 500);
		MUST(set_state(a.qp, IBV_QPS_ERR));

		for (int i = 0; i < DEPTH; i++) {
			struct ibv_wc wc = completion(a.send_cq, i);

			CHECK(wc.qp_num == a.qp->qp_num, "request %d: wrong qp_num", i);
			if (wc.status == IBV_WC_SUCCESS)
				CHECK(i == sent++ && i < RECEIVES, "request %d cannot have succeeded", i);
			else
				CHECK(wc.status == IBV_WC_WR_FLUSH_ERR, "request %d: %s", i,
				      ibv_wc_status_str(wc.status));
			expect_status(a.recv_cq, i, IBV_WC_WR_FLUSH_ERR);
		}
		for (int i = 0; i < sent; i++)
			expect_message(&b, i, i * SIZE, SIZE, i);
		expect_quiet(a.send_cq);
	}
}

/* A QP on an SRQ raises LAST_WQE_REACHED once in ERR, and leaves the SRQ's receives for others. */
static void last_wqe_reached(void)
{
	struct ibv_srq *srq = make_srq(NULL);
	PAIR(a, b, .srq = srq);
	PAIR(c, d, .srq = srq);
	int events;

	expect_working(&a, &b);
	post_recv(&d, 1, 0, 100);
	MUST(set_state(b.qp, IBV_QPS_ERR));
	events = count_events(IBV_EVENT_QP_LAST_WQE_REACHED, b.qp, patience());
	CHECK(events == 1, "%d LAST_WQE_REACHED events, not 1", events);
	fill(c.buf, 100, 1);
	post(&c, 1, IBV_WR_SEND, sge_at(&c, 0, 100), NOWHERE);
	expect_done(c.send_cq, 1, IBV_WC_SEND);
	expect_message(&d, 1, 0, 100, 1);
}

static const struct test_case cases[] = {
	CASE(post_send_before_rts),
	CASE(wr_complete_before_rts),
	CASE(post_in_sqd),
	CASE(recv_in_error),
	CASE(error_flushes_in_order),
	CASE(last_wqe_reached),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
