/* Polling an extended CQ. */
#include "harness.h"

static struct ibv_cq_ex *make_cq_ex(int entries)
{
	open_device();
	return MAKE_OR_SKIP(ibv_create_cq_ex(dev.context, &(struct ibv_cq_init_attr_ex){ .cqe = entries }));
}

/* After next_poll has given ENOENT, the CQ is empty and goes on working. */
static void poll_ex_past_the_end(void)
{
	struct ibv_cq_ex *cq = make_cq_ex(16);
	PAIR(a, b, .send_cq = ibv_cq_ex_to_cq(cq));
	struct ibv_poll_cq_attr attr = { 0 };

	for (int i = 1; i <= 100; i++) {
		double deadline = now() + patience();
		int err;

		STEP("round %d", i);
		fill(a.buf, 32, i);
		post(&a, i, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 32), target_at(&b, 0));
		while ((err = ibv_start_poll(cq, &attr)) == ENOENT && now() < deadline)
			sched_yield();
		CHECK(!err, "start_poll: %s", strerror(err));
		CHECK(cq->wr_id == i && cq->status == IBV_WC_SUCCESS &&
		      ibv_wc_read_opcode(cq) == IBV_WC_RDMA_WRITE, "wrong completion");
		CHECK(ibv_next_poll(cq) == ENOENT, "next_poll found a second completion");
		ibv_end_poll(cq);
		CHECK(ibv_start_poll(cq, &attr) == ENOENT, "start_poll found a completion in an empty CQ");
		expect_data(b.buf, 32, i);
	}
}

enum { POLLED = 4000 };

static struct {
	struct ibv_cq_ex *cq;
	atomic_int total, seen[POLLED];
} polling;

static void *poller(void *unused)
{
	struct ibv_cq_ex *cq = polling.cq;

	while (polling.total < POLLED) {
		int err = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), count = 0;

		if (!err) {
			do {
				CHECK(cq->status == IBV_WC_SUCCESS, "%s", ibv_wc_status_str(cq->status));
				CHECK(cq->wr_id < POLLED && !polling.seen[cq->wr_id]++,
				      "request %lu seen twice, or never posted", (unsigned long)cq->wr_id);
				count++;
			} while (!(err = ibv_next_poll(cq)));
			ibv_end_poll(cq);
			polling.total += count;
		}
		CHECK(err == ENOENT, "polling: %s", strerror(err));
		sched_yield();
	}
	return NULL;
}

/* Two threads in start/next/end loops see each completion exactly once. */
static void poll_ex_two_threads(void)
{
	polling.cq = make_cq_ex(256);
	PAIR(a, b, .depth = 128, .send_cq = ibv_cq_ex_to_cq(polling.cq));
	pthread_t threads[2];

	fill(a.buf, 8 * POLLED, 1);
	for (int i = 0; i < 2; i++)
		MUST(pthread_create(&threads[i], NULL, poller, NULL));
	for (int i = 0; i < POLLED; i++) {
		while (i - polling.total >= 128)
			usleep(100);
		post(&a, i, IBV_WR_RDMA_WRITE, sge_at(&a, 8 * i, 8), target_at(&b, 8 * i));
	}
	for (int i = 0; i < 2; i++)
		MUST(pthread_join(threads[i], NULL));
	expect_quiet(a.send_cq);
	expect_data(b.buf, 8 * POLLED, 1);
}

static const struct test_case cases[] = {
	CASE(poll_ex_past_the_end),
	LONG_CASE(poll_ex_two_threads),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
