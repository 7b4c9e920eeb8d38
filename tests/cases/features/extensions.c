/* Thread domains, timestamps and atomic write. */
#include "scenario.h"

static void thread_domain_carries_traffic(void)
{
	struct ibv_parent_domain_init_attr parent = { 0 };
	struct ibv_cq_init_attr_ex cq = { .cqe = 64, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					  .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED };
	struct ibv_pd *domain;
	struct end e;

	open_device();
	parent.pd = dev.pd;
	parent.td = MAKE(ibv_alloc_td(dev.context, &(struct ibv_td_init_attr){ 0 }));
	dev.pd = domain = MAKE(ibv_alloc_parent_domain(dev.context, &parent));
	e = make_end((struct options){
		.send_cq = ibv_cq_ex_to_cq(MAKE(ibv_create_cq_ex(dev.context, &cq))),
		.recv_cq = ibv_cq_ex_to_cq(MAKE(ibv_create_cq_ex(dev.context, &cq))),
	});
	dev.pd = parent.pd;

	/* A region of the PD serves the parent domain's QP too. */
	struct ibv_mr *counter = new_region(8, FULL_ACCESS);

	connect_end(&e, e.qp->qp_num);
	for (uint64_t i = 0; i < 2000; i++) {
		perform(&e, IBV_WR_ATOMIC_FETCH_AND_ADD, sge_at(&e, 0, 8), start_of(counter), IBV_WC_SUCCESS);
		CHECK(*(uint64_t *)e.buf == i, "fetched %lu, not %lu", *(uint64_t *)e.buf, i);
	}
	FAILS_WITH(EBUSY, ibv_dealloc_td(parent.td));
	FAILS_WITH(EBUSY, ibv_dealloc_pd(domain));
	destroy_end(&e);
	MUST(ibv_dealloc_pd(domain));
	MUST(ibv_dealloc_td(parent.td));
}

static uint64_t device_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	MUST(ibv_query_rt_values_ex(dev.context, &values));
	return values.raw_clock.tv_sec * 1000000000ull + values.raw_clock.tv_nsec;
}

static uint64_t wall_clock(void)
{
	struct timespec t;

	clock_gettime(CLOCK_REALTIME, &t);
	return t.tv_sec * 1000000000ull + t.tv_nsec;
}

/* The stamps are of the completion, not of the later poll. */
static void timestamps_tell_when_a_request_completed(void)
{
	struct ibv_device_attr_ex attr = device_attr_ex();
	struct ibv_cq_init_attr_ex init = { .cqe = 16, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
					    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK };
	struct ibv_cq_ex *cq = MAKE(ibv_create_cq_ex(dev.context, &init));
	PAIR(a, b, .recv_cq = ibv_cq_ex_to_cq(cq));
	uint64_t before = device_clock(), wall_before = wall_clock(), after, wall_after, stamp;

	CHECK(attr.completion_timestamp_mask && attr.hca_core_clock == 1000000, "no clock in nanoseconds");
	post_recv(&b, 1, 0, 8);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE, IBV_WC_SUCCESS);
	usleep(100000);
	after = device_clock();
	wall_after = wall_clock();
	MUST(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	stamp = ibv_wc_read_completion_ts(cq);
	CHECK(before <= stamp && stamp <= after, "%lu is outside %lu to %lu", stamp, before, after);
	stamp = ibv_wc_read_completion_wallclock_ns(cq);
	CHECK(wall_before - 1000000 <= stamp && stamp <= wall_after, "the wall clock is off");
	ibv_end_poll(cq);
}

static void atomic_write_stores_an_aligned_word(void)
{
	PAIR(a, b, .send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE);

	MUST(atomic_write(&a, target_at(&b, 8), 0x1122334455667788));
	expect_done(a.send_cq, 1, IBV_WC_ATOMIC_WRITE);
	FAILS_WITH(EINVAL, atomic_write(&a, target_at(&b, 20), 1));
	MUST(atomic_write(&a, start_of(new_region(8, IBV_ACCESS_REMOTE_READ)), 1));
	expect_status(a.send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	CHECK(((uint64_t *)b.buf)[1] == 0x1122334455667788, "the word is wrong");
	expect_untouched(b.buf + 16, 64);
}

static const struct test_case cases[] = {
	CASE(thread_domain_carries_traffic),
	CASE(timestamps_tell_when_a_request_completed),
	CASE(atomic_write_stores_an_aligned_word),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
