/* Several threads on the same objects. */
#include "scenario.h"

enum { THREADS = 4, EACH = 20000 };

static struct end shared;
static atomic_uint completed;
static atomic_bool fetched[THREADS * EACH];

/* Each request fetches into a word of its own; whoever polls its completion ticks the value off. */
static void *add_and_poll(void *number)
{
	uint64_t next = (uintptr_t)number * EACH, end = next + EACH;

	while (completed < THREADS * EACH) {
		struct ibv_sge sge = sge_at(&shared, 8 + 8 * next, 8);
		struct ibv_send_wr wr = request(next, IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, target_at(&shared, 0)), *bad;
		struct ibv_wc wc;

		if (next < end && !ibv_post_send(shared.qp, &wr, &bad))
			next++;
		while (ibv_poll_cq(shared.send_cq, 1, &wc) == 1) {
			uint64_t value = ((uint64_t *)shared.buf)[1 + wc.wr_id];

			CHECK(!wc.status, "%s", ibv_wc_status_str(wc.status));
			CHECK(value < THREADS * EACH && !atomic_exchange(&fetched[value], true), "fetched %lu twice", value);
			completed++;
		}
	}
	return NULL;
}

static void one_qp_and_cq_for_all(void)
{
	pthread_t threads[THREADS];

	shared = make_end((struct options){ .bytes = 8 + 8 * THREADS * EACH, .send_cq = make_cq(THREADS * EACH) });
	connect_end(&shared, shared.qp->qp_num);
	for (uintptr_t i = 0; i < THREADS; i++)
		threads[i] = start_thread(add_and_poll, (void *)i);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static void *send_many(void *sender)
{
	for (int i = 0; i < EACH / 10; i++)
		perform(sender, IBV_WR_SEND, sge_at(sender, 0, 8), NOWHERE, IBV_WC_SUCCESS);
	return NULL;
}

/* The receiver sleeps on its channel, so one lost wake-up stops it; and it resizes as it goes. */
static void many_senders_fill_one_srq(void)
{
	struct ibv_srq *srq = make_srq(NULL);
	struct ibv_comp_channel *channel = MAKE(ibv_create_comp_channel(dev.context));
	struct ibv_cq *cq = MAKE(ibv_create_cq(dev.context, 64, NULL, channel, 0));
	struct end senders[THREADS], receiver;
	pthread_t threads[THREADS];
	struct ibv_wc wc;
	void *context;

	for (int i = 0; i < THREADS; i++) {
		senders[i] = make_end((struct options){ 0 });
		receiver = make_end((struct options){ .srq = srq, .recv_cq = cq });
		connect_ends(&senders[i], &receiver);
		post_recv(&receiver, i, 0, 8);
		threads[i] = start_thread(send_many, &senders[i]);
	}
	for (int received = 0; received < THREADS * EACH / 10;) {
		MUST(ibv_req_notify_cq(cq, 0));
		if (!ibv_poll_cq(cq, 1, &wc)) {
			CHECK(readable(channel->fd, patience()), "not woken after %d messages", received);
			MUST(ibv_get_cq_event(channel, &cq, &context));
			ibv_ack_cq_events(cq, 1);
			continue;
		}
		CHECK(!wc.status && wc.wr_id < THREADS, "%s", ibv_wc_status_str(wc.status));
		post_recv(&receiver, wc.wr_id, 0, 8);
		if (++received % 50 == 0)
			MUST(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 8 + received % 300 }, IBV_SRQ_MAX_WR));
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static void *churn(void *unused)
{
	for (;;) {
		PAIR(a, b);

		expect_working(&a, &b);
		destroy_end(&a);
		destroy_end(&b);
	}
	return NULL;
}

static void work_among_threads(void)
{
	open_device();
	start_thread(churn, NULL);

	PAIR(a, b);

	expect_working(&a, &b);
}

static void in_children(int count, void (*work)(void))
{
	for (int i = 0; i < count; i++) {
		pid_t child = fork();

		if (!child) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			dev.context = NULL;
			work();
			exit(0);
		}
		join((struct peer){ child });
	}
}

static void fork_among_threads(void)
{
	open_device();
	start_thread(churn, NULL);
	start_thread(churn, NULL);
	in_children(3, work_among_threads);
}

/*
 * Children are forked while other threads hold the library's locks, or do something for the first
 * time in their process, and exit while their own threads do.
 */
static void fork_and_exit_among_busy_threads(void)
{
	in_children(40, fork_among_threads);
}

static void *open_and_close(void *device)
{
	for (int i = 0; i < 30; i++) {
		struct ibv_context *context = MAKE(ibv_open_device(device));

		MAKE(ibv_create_cq(context, 1, NULL, NULL, 0));
		MUST(ibv_close_device(context));
	}
	return NULL;
}

/* The device stops with its last context, while another thread is starting it. */
static void contexts_come_and_go(void)
{
	struct ibv_device *device = ((struct ibv_device **)MAKE(ibv_get_device_list(NULL)))[0];
	struct footprint before = { 0 };

	for (int round = 0; round < 3; round++) {
		pthread_t other = start_thread(open_and_close, device);

		open_and_close(device);
		pthread_join(other, NULL);
		if (!round)
			before = footprint();
	}
	expect_no_leak(before);
}

static const struct test_case cases[] = {
	CASE(one_qp_and_cq_for_all),
	CASE(many_senders_fill_one_srq),
	CASE(fork_and_exit_among_busy_threads),
	CASE(contexts_come_and_go),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
