/* Binding and invalidating memory windows. */
#include "harness.h"

static struct ibv_mw_bind_info first_page(struct end *e)
{
	return (struct ibv_mw_bind_info){ e->mr, (uintptr_t)e->buf, 4096, IBV_ACCESS_REMOTE_WRITE };
}

/* Writes through a window on b's first page, and checks the status and the memory. */
static void write_to_window(struct end *a, struct end *b, uint32_t rkey, bool allowed)
{
	fill(a->buf, 64, 7);
	memset(b->buf, 0, 64);
	post(a, 7, IBV_WR_RDMA_WRITE, sge_at(a, 0, 64), (struct target){ (uintptr_t)b->buf, rkey });
	expect_status(a->send_cq, 7, allowed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	if (allowed)
		expect_data(b->buf, 64, 7);
	else
		expect_untouched(b->buf, 64);
}

/* SEND_WITH_INV delivers its message, reports the key and kills it. */
static void send_with_invalidate(void)
{
	PAIR(a, b);
	struct ibv_mw *mw = MAKE_OR_SKIP(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
	uint32_t rkey = ibv_inc_rkey(mw->rkey);
	struct ibv_send_wr bind = {
		.wr_id = 1, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { mw, rkey, first_page(&b) },
	};
	struct ibv_sge sge = sge_at(&a, 0, 100);
	struct ibv_send_wr send = request(2, IBV_WR_SEND_WITH_INV, &sge, NOWHERE);
	struct ibv_wc wc;

	post_wr(&b, &bind);
	expect_done(b.send_cq, 1, IBV_WC_BIND_MW);
	write_to_window(&a, &b, rkey, true);

	STEP("invalidating");
	fill(a.buf, 100, 2);
	post_recv(&b, 2, 8192, 100);
	send.invalidate_rkey = rkey;
	post_wr(&a, &send);
	expect_done(a.send_cq, 2, IBV_WC_SEND);
	wc = expect_message(&b, 2, 8192, 100, 2);
	write_to_window(&a, &b, rkey, false);
	CHECK(wc.invalidated_rkey == rkey, "the completion reports another key");
	CHECK(wc.wc_flags & IBV_WC_WITH_INV, "wc_flags %#x lacks IBV_WC_WITH_INV", wc.wc_flags);
}

/* Binding a type 1 window to no MR, with length 0, unbinds it. */
static void unbind_with_null_mr(void)
{
	PAIR(a, b);
	struct ibv_mw *mw = MAKE_OR_SKIP(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = { 1, IBV_SEND_SIGNALED, first_page(&b) };
	struct ibv_mw_bind unbind = { .wr_id = 2, .send_flags = IBV_SEND_SIGNALED };
	uint32_t rkey;

	MUST(ibv_bind_mw(b.qp, mw, &bind));
	expect_done(b.send_cq, 1, IBV_WC_BIND_MW);
	rkey = mw->rkey;
	write_to_window(&a, &b, rkey, true);

	STEP("unbinding");
	MUST(ibv_bind_mw(b.qp, mw, &unbind));
	expect_done(b.send_cq, 2, IBV_WC_BIND_MW);
	write_to_window(&a, &b, rkey, false);
	MUST(ibv_dereg_mr(b.mr)); /* fails while a window is bound */
}

static const struct test_case cases[] = {
	CASE(send_with_invalidate),
	CASE(unbind_with_null_mr),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
