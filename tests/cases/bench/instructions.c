/*
 * Makes the same number of requests in each counted_ function, for callgrind's --toggle-collect.
 * The figure is that number. No poll finds the CQ empty, so the counts repeat exactly.
 */
#include "bench.h"

#define COUNTED static __attribute__((noinline, noclone)) void

enum { BATCH = 64, ROUNDS = 8, SETTLE_US = 200000 };

COUNTED counted_post_send(struct end *e, struct ibv_send_wr *wr)
{
	for (int i = 0; i < BATCH; i++)
		post_wr(e, wr);
}

COUNTED counted_builders(struct end *e)
{
	for (int i = 0; i < BATCH; i++) {
		ibv_wr_start(e->qpx);
		ibv_wr_send(next_wr(e, 0, 0));
		set_sge(e, 0, 8);
		MUST(ibv_wr_complete(e->qpx));
	}
}

COUNTED counted_post_recv(struct end *e, struct ibv_recv_wr *wr)
{
	struct ibv_recv_wr *bad;

	for (int i = 0; i < BATCH; i++)
		MUST(ibv_post_recv(e->qp, wr, &bad));
}

COUNTED counted_poll_cq(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	for (int i = 0; i < BATCH; i++)
		CHECK(ibv_poll_cq(cq, 1, &wc) == 1 && !wc.status, "a completion is missing");
}

COUNTED counted_extended_poll(struct ibv_cq_ex *cq)
{
	MUST(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	for (int i = 1; i < BATCH; i++)
		MUST(ibv_next_poll(cq));
	ibv_end_poll(cq);
}

static void instructions(void)
{
	open_device();
	struct ibv_cq_ex *cq = MAKE(ibv_create_cq_ex(dev.context, &(struct ibv_cq_init_attr_ex){ .cqe = 4 * BATCH }));
	PAIR(a, b, .depth = 2 * BATCH, .send_ops = IBV_QP_EX_WITH_SEND, .send_cq = ibv_cq_ex_to_cq(cq));
	struct ibv_sge from = sge_at(&a, 0, 8), to = sge_at(&b, 0, 8);
	struct ibv_send_wr send = request(0, IBV_WR_SEND, &from, NOWHERE);

	for (int round = 0; round < ROUNDS; round++) {
		counted_post_recv(&b, &(struct ibv_recv_wr){ .sg_list = &to, .num_sge = 1 });
		for (int i = 0; i < BATCH; i++)
			post_recv(&b, 0, 0, 8);
		counted_post_send(&a, &send);
		counted_builders(&a);
		for (int i = 0; i < 2 * BATCH; i++)
			expect_done(b.recv_cq, 0, IBV_WC_RECV);
		usleep(SETTLE_US);
		counted_poll_cq(a.send_cq);
		counted_extended_poll(cq);
	}
	print_figure(BATCH * ROUNDS);
}

int main(void)
{
	/* In this process rather than a child, so that callgrind reports one total. */
	static struct report only;

	report = &only;
	instructions();
	return 0;
}
