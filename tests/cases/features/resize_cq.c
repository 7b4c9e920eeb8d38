/* Resizing a CQ that is in use. CASE_RUN_SECONDS sets how long the traffic runs (default 2). */
#include "scenario.h"

enum { DEPTH = 100 };

static atomic_bool finished;

static void write_one(struct end *e, uint64_t id)
{
	post(e, id, IBV_WR_RDMA_WRITE, sge_at(e, 0, 1), target_at(e, 8));
}

static void content_survives_and_bounds_the_size(void)
{
	struct ibv_cq *cq = make_cq(DEPTH);
	struct end e = make_end((struct options){ .send_cq = cq, .depth = DEPTH });

	connect_end(&e, e.qp->qp_num);
	for (int i = 0; i < DEPTH; i++)
		write_one(&e, i);
	/* The receive of a later send shows that every write has run. */
	post_recv(&e, 1, 0, 8);
	expect_done(cq, 0, IBV_WC_RDMA_WRITE);
	post(&e, DEPTH, IBV_WR_SEND, sge_at(&e, 0, 8), NOWHERE);
	expect_done(e.recv_cq, 1, IBV_WC_RECV);
	expect_quiet(e.recv_cq);

	FAILS_WITH(EINVAL, ibv_resize_cq(cq, DEPTH - 1));
	FAILS_WITH(EINVAL, ibv_resize_cq(cq, 0));
	FAILS_WITH(EINVAL, ibv_resize_cq(cq, dev.attr.max_cqe + 1));
	MUST(ibv_resize_cq(cq, 50 * DEPTH));
	CHECK(cq->cqe >= 50 * DEPTH, "grew to %d", cq->cqe);
	MUST(ibv_resize_cq(cq, DEPTH));
	CHECK(cq->cqe >= DEPTH && cq->cqe < 50 * DEPTH, "shrank to %d", cq->cqe);
	for (int i = 1; i <= DEPTH; i++)
		expect_status(cq, i, IBV_WC_SUCCESS);
}

static void *resize_every_millisecond(void *cq)
{
	uintptr_t count = 0;

	for (; !finished; count++, usleep(1000))
		MUST(ibv_resize_cq(cq, (pattern(count, 1) % 11 + 1) * DEPTH));
	return (void *)count;
}

static void nothing_is_lost_under_constant_resizing(void)
{
	double deadline = now() + atof(getenv("CASE_RUN_SECONDS") ?: "2");
	struct ibv_cq *cq = make_cq(DEPTH);
	struct end e = make_end((struct options){ .send_cq = cq, .depth = DEPTH });
	pthread_t resizer = start_thread(resize_every_millisecond, cq);
	uint64_t id;
	void *resizes;

	connect_end(&e, e.qp->qp_num);
	for (id = 0; id < DEPTH; id++)
		write_one(&e, id);
	for (; now() < deadline; id++) {
		expect_done(cq, id - DEPTH, IBV_WC_RDMA_WRITE);
		write_one(&e, id);
	}
	finished = true;
	pthread_join(resizer, &resizes);
	CHECK((uintptr_t)resizes > 10, "only %p resizes", resizes);
	note("%lu writes, %lu resizes", id, (uintptr_t)resizes);
}

static const struct test_case cases[] = {
	CASE(content_survives_and_bounds_the_size),
	LONG_CASE(nothing_is_lost_under_constant_resizing),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
