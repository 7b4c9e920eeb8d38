/* Resets, domains and fork: what the front end does alike on both devices. */
#include "scenario.h"

/* As on hardware, a QP's unpolled completions go with its reset or destruction; others stay. */
static void completions_go_with_their_qp(void)
{
	for (int destroy = 0; destroy < 2; destroy++) {
		struct ibv_cq *cq = make_cq(16);
		PAIR(a, b, .recv_cq = cq);
		PAIR(c, d, .recv_cq = cq);

		STEP(destroy ? "destroying" : "resetting");
		for (int i = 0; i < 6; i++) {
			post_recv(i % 2 ? &d : &b, i, 0, 8);
			perform(i % 2 ? &c : &a, IBV_WR_SEND, sge_at(&a, 0, 0), NOWHERE, IBV_WC_SUCCESS);
		}
		usleep(QUIET_MS * 1000);
		MUST(destroy ? ibv_destroy_qp(d.qp) : set_state(d.qp, IBV_QPS_RESET));
		for (int i = 0; i < 6; i += 2)
			expect_done(cq, i, IBV_WC_RECV);
		expect_quiet(cq);
	}
}

static void reset_discards_outstanding_sends(void)
{
	PAIR(a, b);

	/* The very first packet can be slow enough to outlive a reset, and its PSN is used again. */
	expect_working(&a, &b);
	for (int round = 1; round <= 12; round++) {
		STEP("with %d sends that wait for a receive", round);
		for (int i = 0; i < round; i++)
			post(&a, i, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE);
		usleep(2000);
		reconnect(&a, &b);
		expect_working(&a, &b);
	}
	expect_quiet(a.send_cq);
}

/* The QP fails by itself, so only a completion tells the provider. */
static void receives_are_flushed_after_a_failed_send(void)
{
	PAIR(a, b);

	perform(&a, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), (struct target){ 8, b.mr->rkey }, IBV_WC_REM_ACCESS_ERR);
	for (int i = 0; i < 3; i++) {
		post_recv(&a, i, 0, 8);
		expect_status(a.recv_cq, i, IBV_WC_WR_FLUSH_ERR);
	}
}

static void srq_keeps_its_receives_when_resized(void)
{
	struct ibv_srq *srq = make_srq(NULL);
	struct ibv_srq_attr attr = { .max_wr = 100 };
	PAIR(a, b, .srq = srq, .depth = 128);

	for (int i = 0; i < 10; i++)
		post_recv(&b, i, 0, 8);
	MUST(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR));
	CHECK(attr.max_wr >= 100, "resized to %u", attr.max_wr);
	for (unsigned i = 10; i < attr.max_wr; i++)
		post_recv(&b, i, 0, 8);
	for (unsigned i = 0; i < attr.max_wr; i++) {
		perform(&a, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE, IBV_WC_SUCCESS);
		expect_done(b.recv_cq, i, IBV_WC_RECV);
	}
}

static void *counting_alloc(struct ibv_pd *pd, void *live, size_t size, size_t alignment, uint64_t type)
{
	void *memory;

	MUST(posix_memalign(&memory, alignment, size));
	++*(int *)live;
	return memset(memory, 0xa5, size);
}

static void counting_free(struct ibv_pd *pd, void *live, void *memory, uint64_t type)
{
	--*(int *)live;
	free(memory);
}

static void parent_domain_allocates_its_qps(void)
{
	int live = 0;

	open_device();
	struct ibv_parent_domain_init_attr attr = {
		.pd = dev.pd, .td = MAKE(ibv_alloc_td(dev.context, &(struct ibv_td_init_attr){ 0 })),
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = counting_alloc, .free = counting_free, .pd_context = &live,
	};
	dev.pd = MAKE(ibv_alloc_parent_domain(dev.context, &attr));
	PAIR(a, b);

	CHECK(live == 2, "%d allocations for two QPs", live);
	expect_working(&a, &b);
	FAILS_WITH(EBUSY, ibv_dealloc_pd(dev.pd));
	destroy_end(&a);
	destroy_end(&b);
	CHECK(!live, "%d allocations are left", live);
	FAILS_WITH(EBUSY, ibv_dealloc_pd(attr.pd));
	MUST(ibv_dealloc_pd(dev.pd));
	MUST(ibv_dealloc_td(attr.td));
	MUST(ibv_dealloc_pd(attr.pd));
}

static void misuse_inherited_objects(struct end *a, struct end *b)
{
	struct ibv_sge sge = sge_at(a, 0, 8);
	struct ibv_send_wr send = request(7, IBV_WR_SEND, &sge, NOWHERE), *bad_send;
	struct ibv_recv_wr recv = { .sg_list = &sge, .num_sge = 1 }, *bad_recv;
	struct ibv_wc wc;

	FAILS_WITH(EPERM, ibv_post_send(a->qp, &send, &bad_send));
	FAILS_WITH(EPERM, write_batch(a, b, 2));
	FAILS_WITH(EPERM, ibv_post_recv(a->qp, &recv, &bad_recv));
	FAILS_WITH(EPERM, -ibv_poll_cq(a->send_cq, 1, &wc));
	FAILS_WITH(EPERM, set_state(a->qp, IBV_QPS_ERR));
	destroy_end(a);
	destroy_end(b);
	MUST(ibv_dealloc_pd(dev.pd));
}

static void child_has_the_context_but_not_the_objects(void)
{
	PAIR(a, b, .send_ops = IBV_QP_EX_WITH_RDMA_WRITE);
	pid_t child;

	post(&a, 1, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), target_at(&b, 0));
	usleep(QUIET_MS * 1000);
	CHECK((child = fork()) >= 0, "fork: %s", strerror(errno));
	if (!child) {
		misuse_inherited_objects(&a, &b);
		dev.pd = MAKE(ibv_alloc_pd(dev.context));
		PAIR(c, d);
		expect_working(&c, &d);
		MUST(ibv_close_device(dev.context));
		exit(0);
	}
	join((struct peer){ child, -1 });
	expect_done(a.send_cq, 1, IBV_WC_RDMA_WRITE);
	expect_working(&a, &b);
	expect_working(&b, &a);
}

static const struct test_case cases[] = {
	CASE(completions_go_with_their_qp),
	CASE(reset_discards_outstanding_sends),
	CASE(receives_are_flushed_after_a_failed_send),
	CASE(srq_keeps_its_receives_when_resized),
	CASE(parent_domain_allocates_its_qps),
	CASE(child_has_the_context_but_not_the_objects),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
