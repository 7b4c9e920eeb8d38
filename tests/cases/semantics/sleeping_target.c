/*
 * Lone WRITEs and READs to a process that does not poll, which the requester places by itself
 * once the target has served one. The target keeps all its say over its memory.
 */
#include "harness.h"

enum order { DEREGISTER, FORBID, FAIL_QP, EXECUTE, CHECK_UNTOUCHED };

static void target(int fd)
{
	struct end e = make_end((struct options){ 0 });

	connect_across(&e, fd);
	for (;;) {
		switch (hear(fd)) {
		case DEREGISTER:
			MUST(ibv_dereg_mr(e.mr));
			break;
		case FORBID:
			MUST(ibv_modify_qp(e.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_ACCESS_FLAGS));
			break;
		case FAIL_QP:
			MUST(set_state(e.qp, IBV_QPS_ERR));
			break;
		case EXECUTE:
			execlp("sh", "sh", "-c", "sleep 20", NULL);
			FAIL("exec: %s", strerror(errno));
		case CHECK_UNTOUCHED:
			expect_untouched(e.buf + 8192, 65536 - 8192);
		}
		tell(fd, 0);
	}
}

struct link {
	struct peer peer;
	struct end end;
	struct target theirs;
};

static void order(struct link *link, enum order order)
{
	tell(link->peer.fd, order);
	hear(link->peer.fd);
}

/* Slowly enough not to be taken for a stream, and for the target's helper to fall asleep. */
static void lone(struct link *link, enum ibv_wr_opcode opcode, size_t from, size_t to, uint32_t length,
		 enum ibv_wc_status status)
{
	usleep(20000);
	post(&link->end, 1, opcode, sge_at(&link->end, from, length),
	     (struct target){ link->theirs.addr + to, link->theirs.rkey });
	expect_status(link->end.send_cq, 1, status);
}

/* Proves that the target takes no part, by stopping it. */
static struct link direct_link(void)
{
	struct link link = { .peer = spawn(target) };

	link.end = make_end((struct options){ .timeout = 12, .retry_cnt = 1 });
	link.theirs = connect_across(&link.end, link.peer.fd);
	lone(&link, IBV_WR_RDMA_WRITE, 0, 0, 8, IBV_WC_SUCCESS);
	usleep(100000);
	kill(link.peer.pid, SIGSTOP);
	waitpid(link.peer.pid, NULL, WUNTRACED);
	STEP("the target is stopped");
	for (uint32_t length = 1; length < 8000; length = 3 * length + 2) {
		fill(link.end.buf, length, length);
		lone(&link, IBV_WR_RDMA_WRITE, 0, 5, length, IBV_WC_SUCCESS);
		lone(&link, IBV_WR_RDMA_READ, 16384, 5, length + 1, IBV_WC_SUCCESS);
		expect_data(link.end.buf + 16384, length, length);
		expect_untouched(link.end.buf + 16384 + length, 1);
	}
	kill(link.peer.pid, SIGCONT);
	STEP("the target runs again");
	return link;
}

static void refused_after(enum order change, enum ibv_wc_status status)
{
	struct link link = direct_link();

	order(&link, change);
	lone(&link, IBV_WR_RDMA_WRITE, 0, 8192, 64, status);
	order(&link, CHECK_UNTOUCHED);
}

static void deregistering_ends_it(void)
{
	refused_after(DEREGISTER, IBV_WC_REM_ACCESS_ERR);
}

static void taking_the_qps_rights_ends_it(void)
{
	refused_after(FORBID, IBV_WC_REM_INV_REQ_ERR);
}

static void failing_the_qp_ends_it(void)
{
	refused_after(FAIL_QP, IBV_WC_RETRY_EXC_ERR);
}

static void the_region_still_has_bounds(void)
{
	struct link link = direct_link();

	lone(&link, IBV_WR_RDMA_WRITE, 0, 65536 - 63, 64, IBV_WC_REM_ACCESS_ERR);
	order(&link, CHECK_UNTOUCHED);
}

static void exec_ends_it(void)
{
	struct link link = direct_link();

	tell(link.peer.fd, EXECUTE);
	usleep(200000);
	lone(&link, IBV_WR_RDMA_WRITE, 0, 0, 64, IBV_WC_RETRY_EXC_ERR);
}

static const struct test_case cases[] = {
	CASE(deregistering_ends_it),
	CASE(taking_the_qps_rights_ends_it),
	CASE(failing_the_qp_ends_it),
	CASE(the_region_still_has_bounds),
	CASE(exec_ends_it),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
