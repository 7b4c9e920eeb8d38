/* A window's own bounds, rights and owner. */
#include "scenario.h"

static struct ibv_mw_bind_info part_of(struct end *e, int access)
{
	return (struct ibv_mw_bind_info){ e->mr, (uintptr_t)e->buf + 64, 64, access };
}

/* Binds a window of type 2, giving its key this low byte, and returns the window's start. */
static struct target bind_type_2(struct end *e, struct ibv_mw *mw, uint8_t tag,
				 struct ibv_mw_bind_info info, enum ibv_wc_status status)
{
	struct ibv_send_wr wr = {
		.wr_id = 1, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { mw, (mw->rkey & ~0xff) | tag, info },
	};

	post_wr(e, &wr);
	expect_status(e->send_cq, 1, status);
	return (struct target){ info.addr, wr.bind_mw.rkey };
}

static void invalidate(struct end *e, uint32_t rkey, bool allowed)
{
	struct ibv_send_wr wr = { .wr_id = 2, .opcode = IBV_WR_LOCAL_INV,
				  .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = rkey };

	post_wr(e, &wr);
	if (allowed)
		expect_done(e->send_cq, 2, IBV_WC_LOCAL_INV);
	else
		CHECK(completion(e->send_cq, 2).status != IBV_WC_SUCCESS, "the key was invalidated");
}

static void type_1_has_its_own_bounds_and_rights(void)
{
	PAIR(a, b);
	struct ibv_mr *mr = new_region(4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));
	uint64_t start = (uintptr_t)mr->addr + 64;
	struct ibv_mw_bind bind = { 1, IBV_SEND_SIGNALED, { mr, start, 64, IBV_ACCESS_REMOTE_WRITE } };
	uint32_t first;

	expect_access(IBV_WR_RDMA_WRITE, (struct target){ start, mw->rkey }, false);
	MUST(ibv_bind_mw(b.qp, mw, &bind));
	expect_done(b.send_cq, 1, IBV_WC_BIND_MW);
	first = mw->rkey;
	expect_access(IBV_WR_RDMA_WRITE, (struct target){ start + 56, first }, true);
	expect_data((uint8_t *)start + 56, 8, 8);
	expect_access(IBV_WR_RDMA_WRITE, (struct target){ start + 57, first }, false);
	expect_access(IBV_WR_RDMA_WRITE, (struct target){ start - 1, first }, false);
	expect_access(IBV_WR_RDMA_READ, (struct target){ start, first }, false);

	STEP("rebound");
	bind.bind_info.mw_access_flags = IBV_ACCESS_REMOTE_READ;
	MUST(ibv_bind_mw(b.qp, mw, &bind));
	expect_done(b.send_cq, 1, IBV_WC_BIND_MW);
	expect_access(IBV_WR_RDMA_READ, (struct target){ start, first }, false);
	expect_access(IBV_WR_RDMA_READ, (struct target){ start, mw->rkey }, true);
	perform(&a, IBV_WR_SEND, (struct ibv_sge){ start, 8, mw->rkey }, NOWHERE, IBV_WC_LOC_PROT_ERR);
	FAILS_WITH(EBUSY, ibv_dereg_mr(mr));
	MUST(ibv_dealloc_mw(mw));
	MUST(ibv_dereg_mr(mr));
}

static void type_2_belongs_to_one_qp_until_invalidated(void)
{
	PAIR(a, b);
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind_info info = part_of(&b, REMOTE_ACCESS);
	struct target window = bind_type_2(&b, mw, 0x11, info, IBV_WC_SUCCESS), second;

	perform(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, sge_at(&a, 0, 8), window, IBV_WC_SUCCESS);
	expect_access(IBV_WR_RDMA_READ, window, false);
	invalidate(&b, window.rkey, true);

	STEP("bound again, zero-based");
	info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	second = (struct target){ 0, bind_type_2(&b, mw, 0x22, info, IBV_WC_SUCCESS).rkey };
	fill(a.buf, 64, 1);
	perform(&a, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 64), second, IBV_WC_SUCCESS);
	expect_data(b.buf + 64, 64, 1);
	bind_type_2(&b, mw, 0x33, info, IBV_WC_MW_BIND_ERR);
	reconnect(&a, &b);
	perform(&a, IBV_WR_RDMA_READ, sge_at(&a, 0, 8), window, IBV_WC_REM_ACCESS_ERR);
}

static void bad_bindings_fail(void)
{
	PAIR(a, b);
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
	struct ibv_pd *other = MAKE(ibv_alloc_pd(dev.context));
	struct ibv_mr *regions[] = {
		MAKE(ibv_reg_mr(dev.pd, b.buf, 4096, FULL_ACCESS)),
		MAKE(ibv_reg_mr(dev.pd, b.buf, 4096, IBV_ACCESS_MW_BIND)),
		MAKE(ibv_reg_mr(dev.pd, b.buf, 127, FULL_ACCESS | IBV_ACCESS_MW_BIND)),
	};
	struct ibv_mw_bind_info info = part_of(&b, IBV_ACCESS_REMOTE_WRITE);
	struct ibv_send_wr foreign = {
		.wr_id = 3, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { MAKE(ibv_alloc_mw(other, IBV_MW_TYPE_2)), 1, info },
	};

	for (size_t i = 0; i < COUNT(regions); i++) {
		STEP("region %zu", i);
		info.mr = regions[i];
		bind_type_2(&b, mw, 1, info, IBV_WC_MW_BIND_ERR);
		MUST(ibv_dereg_mr(regions[i]));
		reconnect(&a, &b);
	}
	STEP("a window of another PD");
	CHECK(!attempt(&b, &foreign), "it was bound");
}

static void regions_cannot_be_invalidated(void)
{
	PAIR(a, b);
	struct ibv_sge sge = sge_at(&a, 0, 8);
	struct ibv_send_wr wr = request(1, IBV_WR_SEND_WITH_INV, &sge, NOWHERE);

	wr.invalidate_rkey = b.mr->rkey;
	post_recv(&b, 1, 0, 8);
	CHECK(!attempt(&a, &wr), "a peer invalidated a region");
	reconnect(&a, &b);
	invalidate(&b, b.mr->rkey, false);
	expect_access(IBV_WR_RDMA_READ, target_at(&b, 0), true);
}

static void destroying_the_qp_frees_its_windows(void)
{
	PAIR(a, b);
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));

	bind_type_2(&b, mw, 1, part_of(&b, REMOTE_ACCESS), IBV_WC_SUCCESS);
	FAILS_WITH(EBUSY, ibv_dereg_mr(b.mr));
	destroy_end(&b);
	bind_type_2(&a, mw, 2, part_of(&a, REMOTE_ACCESS), IBV_WC_SUCCESS);
}

/* The bind waits behind a send that is retried, and must still run exactly once. */
static void bind_runs_once_despite_retries(void)
{
	PAIR(a, b);
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
	struct ibv_send_wr bind = {
		.wr_id = 2, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), part_of(&b, REMOTE_ACCESS) },
	};

	post(&b, 1, IBV_WR_SEND, sge_at(&b, 0, 8), NOWHERE);
	post_wr(&b, &bind);
	usleep(50000);
	post_recv(&a, 1, 0, 8);
	expect_done(b.send_cq, 1, IBV_WC_SEND);
	expect_done(b.send_cq, 2, IBV_WC_BIND_MW);
	perform(&a, IBV_WR_RDMA_READ, sge_at(&a, 0, 8),
		(struct target){ bind.bind_mw.bind_info.addr, bind.bind_mw.rkey }, IBV_WC_SUCCESS);
}

static const struct test_case cases[] = {
	CASE(type_1_has_its_own_bounds_and_rights),
	CASE(type_2_belongs_to_one_qp_until_invalidated),
	CASE(bad_bindings_fail),
	CASE(regions_cannot_be_invalidated),
	CASE(destroying_the_qp_frees_its_windows),
	CASE(bind_runs_once_despite_retries),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
