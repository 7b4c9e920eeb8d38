/* Each case makes one mistake, which FERROCE_LOG=warn must explain. */
#include "scenario.h"

static void missing_mask_bit(void)
{
	struct end e = make_end((struct options){ 0 });
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT };

	FAILS_WITH(EINVAL, ibv_modify_qp(e.qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
}

static void missing_right(void)
{
	struct ibv_mr *mr;

	open_device();
	mr = MAKE(ibv_reg_mr_iova(dev.pd, map_pages(8, MAP_PRIVATE), 8, 0x7000, IBV_ACCESS_REMOTE_READ));
	expect_access(IBV_WR_RDMA_WRITE, (struct target){ 0x7000, mr->rkey }, false);
	note("key %#x", mr->rkey);
}

static void unknown_lkey(void)
{
	PAIR(a, b);

	perform(&a, IBV_WR_SEND, (struct ibv_sge){ 0x7000, 24, 0xabcd }, NOWHERE, IBV_WC_LOC_PROT_ERR);
}

static void busy_pd(void)
{
	new_region(8, 0);
	FAILS_WITH(EBUSY, ibv_dealloc_pd(dev.pd));
}

static void wrong_qkey(void)
{
	struct end e = datagram_end();

	post_recv(&e, 1, 0, 100);
	send_datagram(&e, 1, 8, own_ah(dev.pd), e.qp->qp_num, 0x5151);
	expect_quiet(e.recv_cq);
}

static const struct test_case cases[] = {
	CASE(missing_mask_bit),
	CASE(missing_right),
	CASE(unknown_lkey),
	CASE(busy_pd),
	CASE(wrong_qkey),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
