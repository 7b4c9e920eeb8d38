/*
 * A peer may reach a sleeping process without waking it. Whatever takes a right away must stop that
 * too, so each case first lets the requester grow used to its access.
 */
#include "scenario.h"

enum change { DEREGISTER, LOSE_RIGHT, OTHER_PD, QP_LOSES_RIGHT, QP_ERROR, QP_FAILS, QP_RESET, QP_GONE, CLOSE, CHANGES };

static void apply(enum change change, struct end *e)
{
	struct ibv_qp_attr read_only = { .qp_access_flags = IBV_ACCESS_REMOTE_READ };

	if (change == DEREGISTER)
		MUST(ibv_dereg_mr(e->mr));
	else if (change == LOSE_RIGHT)
		MUST(ibv_rereg_mr(e->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
	else if (change == OTHER_PD)
		MUST(ibv_rereg_mr(e->mr, IBV_REREG_MR_CHANGE_PD, ibv_alloc_pd(dev.context), NULL, 0, 0));
	else if (change == QP_LOSES_RIGHT)
		MUST(ibv_modify_qp(e->qp, &read_only, IBV_QP_ACCESS_FLAGS));
	else if (change == QP_FAILS)
		perform(e, IBV_WR_SEND, (struct ibv_sge){ 8, 8, 8 }, NOWHERE, IBV_WC_LOC_PROT_ERR);
	else if (change == QP_GONE)
		MUST(ibv_destroy_qp(e->qp));
	else if (change == CLOSE)
		MUST(ibv_close_device(dev.context));
	else
		MUST(set_state(e->qp, change == QP_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET));
}

static void sleep_between_orders(int fd)
{
	struct end e = make_end((struct options){ 0 });
	enum change change;

	connect_across(&e, fd);
	if ((change = hear(fd)) != CHANGES)
		apply(change, &e);
	expect_data(e.buf, 100, 1);
	memset(e.buf, 0, 100);
	tell(fd, 0);
	hear(fd);
	expect_untouched(e.buf, 100);
}

static struct target grow_used_to(struct end *e, struct peer target)
{
	struct target theirs = connect_across(e, target.fd);

	fill(e->buf, 100, 1);
	for (int i = 0; i < 10; i++) {
		usleep(2000);
		perform(e, IBV_WR_RDMA_WRITE, sge_at(e, 0, 100), theirs, IBV_WC_SUCCESS);
	}
	return theirs;
}

static void expect_write_to_fail(struct end *e, struct peer target, struct target theirs)
{
	post(e, 1, IBV_WR_RDMA_WRITE, sge_at(e, 0, 100), theirs);
	CHECK(completion(e->send_cq, 1).status != IBV_WC_SUCCESS, "the write succeeded");
	tell(target.fd, 0);
	join(target);
}

static void each_change_at_the_target_stops_writes(void)
{
	for (enum change change = 0; change < CHANGES; change++) {
		struct peer target = spawn_afresh(sleep_between_orders);
		struct end e = make_end((struct options){ .timeout = 8 });
		struct target theirs = grow_used_to(&e, target);

		STEP("change %d", change);
		tell(target.fd, change);
		hear(target.fd);
		expect_write_to_fail(&e, target, theirs);
	}
}

/* The requester alone starts again, with a PSN that the target does not expect. */
static void new_connection_inherits_no_access(void)
{
	struct peer target = spawn(sleep_between_orders);
	struct end e = make_end((struct options){ .timeout = 8 });
	struct target theirs = grow_used_to(&e, target);
	uint32_t peer_qpn = query_state(e.qp).dest_qp_num;

	tell(target.fd, CHANGES);
	hear(target.fd);
	MUST(set_state(e.qp, IBV_QPS_RESET));
	connect_end(&e, peer_qpn);
	post(&e, 1, IBV_WR_RDMA_WRITE, sge_at(&e, 0, 100), theirs);
	completion(e.send_cq, 1);
	tell(target.fd, 0);
	join(target);
}

static void write_at_leisure(int fd)
{
	for (;;) {
		struct end e = make_end((struct options){ 0 });
		struct target theirs = connect_across(&e, fd);

		memset(e.buf, 1, e.mr->length);
		do {
			for (double until = now() + 5e-6; now() < until;)
				;
			post(&e, 1, IBV_WR_RDMA_WRITE, sge_at(&e, 0, e.mr->length), theirs);
		} while (completion(e.send_cq, 1).status == IBV_WC_SUCCESS);
		destroy_end(&e);
		tell(fd, 0);
	}
}

/* In every other round the writer is stopped, perhaps halfway into a write, and goes on later. */
static void deregistration_races_a_lone_write(void)
{
	struct peer writer = spawn(write_at_leisure);

	for (int round = 0; round < 100; round++) {
		struct end e = make_end((struct options){ 0 });

		connect_across(&e, writer.fd);
		usleep(3000 + 13 * round);
		if (round % 2)
			kill(writer.pid, SIGSTOP);
		MUST(ibv_dereg_mr(e.mr));
		memset(e.buf, 0, 65536);
		kill(writer.pid, SIGCONT);
		hear(writer.fd);
		expect_untouched(e.buf, 65536);
	}
	kill_and_reap(writer);
}

static const struct test_case cases[] = {
	CASE(each_change_at_the_target_stops_writes),
	CASE(new_connection_inherits_no_access),
	CASE(deregistration_races_a_lone_write),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
