/* Batches of the builder interface. */
#include "harness.h"

/* A send queue of depth 1 takes a request whenever it is empty. */
static void builder_depth_one(void)
{
	PAIR(a, b, .depth = 1, .send_ops = IBV_QP_EX_WITH_SEND);

	for (int i = 0; i < 300; i++) {
		STEP("request %d", i);
		fill(a.buf, 32, i);
		post_recv(&b, i, 0, 32);
		ibv_wr_start(a.qpx);
		ibv_wr_send(next_wr(&a, i, 0));
		set_sge(&a, 0, 32);
		MUST(ibv_wr_complete(a.qpx));
		expect_done(a.send_cq, i, IBV_WC_SEND);
		expect_message(&b, i, 0, 32, i);
	}
}

/* A batch that overflows the send queue fails and none of it runs; a full batch then works. */
static void builder_overflow(void)
{
	PAIR(a, b, .send_ops = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND);
	unsigned room = a.cap.max_send_wr, too_many = 4 * room + 64;
	int err;

	fill(a.buf, 8 * too_many, 1);
	err = write_batch(&a, &b, too_many);
	CHECK(err, "wr_complete accepted %u requests for %u places", too_many, room);
	note("%s", strerror(abs(err)));
	expect_quiet(a.send_cq);
	expect_untouched(b.buf, 8 * too_many);

	STEP("afterwards");
	fill(a.buf, 8 * too_many, 2);
	MUST(write_batch(&a, &b, room));
	for (unsigned i = 0; i < room; i++)
		expect_done(a.send_cq, i, IBV_WC_RDMA_WRITE);
	expect_quiet(a.send_cq);
	expect_data(b.buf, 8 * room, 2);
	expect_untouched(b.buf + 8 * room, 8 * (too_many - room));
}

/* Without SEND_OPS_FLAGS, ibv_qp_to_qp_ex gives NULL or something callable, and the QP works. */
static void qp_ex_without_send_ops(void)
{
	struct end a = make_end((struct options){ 0 }), b = make_end(a.options);
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC, .send_cq = a.send_cq, .recv_cq = a.recv_cq, .cap = a.cap,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS, .pd = dev.pd,
	};

	MUST(ibv_destroy_qp(a.qp));
	a.qp = MAKE_OR_SKIP(ibv_create_qp_ex(dev.context, &attr));
	connect_ends(&a, &b);
	expect_working(&a, &b);
	a.qpx = ibv_qp_to_qp_ex(a.qp);
	CHECK(!a.qpx || (a.qpx->wr_start && a.qpx->wr_complete && a.qpx->wr_abort),
	      "ibv_qp_to_qp_ex gave an object whose functions are NULL");
}

static const struct test_case cases[] = {
	CASE(builder_depth_one),
	CASE(builder_overflow),
	CASE(qp_ex_without_send_ops),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
