/* FLUSH, which needs a libibverbs that has it, though not its headers. */
#include "scenario.h"

/* Newer than some installed headers. */
enum { ACCESS_FLUSH_GLOBAL = 1 << 8 };

/* Older headers lack ibv_wr_flush, whose slot follows that of the atomic write. */
static void flush(struct end *e, struct target target, size_t length, uint8_t type, uint8_t level,
		  enum ibv_wc_status status)
{
	void (*builder)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

	memcpy(&builder, &e->qpx->wr_atomic_write + 1, sizeof(builder));
	ibv_wr_start(e->qpx);
	builder(next_wr(e, 1, 0), target.rkey, target.addr, length, type, level);
	MUST(ibv_wr_complete(e->qpx));
	expect_status(e->send_cq, 1, status);
}

static void flush_checks_its_range_and_placement(void)
{
	enum { WITH_FLUSH = 1 << 11, GLOBAL = 1, PERSISTENT = 2, RANGE = 0, WHOLE_REGION = 1 };
	PAIR(a, b, .send_ops = WITH_FLUSH);
	struct target region = start_of(new_region(4096, FULL_ACCESS | ACCESS_FLUSH_GLOBAL));
	struct ibv_qp_attr rights = { .qp_access_flags = REMOTE_ACCESS | ACCESS_FLUSH_GLOBAL };
	const struct { struct target target; size_t length; uint8_t type; } refused[] = {
		{ region, 4097, GLOBAL }, { region, 8, PERSISTENT }, { target_at(&b, 0), 8, GLOBAL },
	};

	for (size_t i = 0; i < COUNT(refused); i++) {
		STEP("refusal %zu", i);
		MUST(ibv_modify_qp(b.qp, &rights, IBV_QP_ACCESS_FLAGS));
		flush(&a, region, 4096, GLOBAL, RANGE, IBV_WC_SUCCESS);
		flush(&a, (struct target){ 0, region.rkey }, 0, GLOBAL, WHOLE_REGION, IBV_WC_SUCCESS);
		flush(&a, refused[i].target, refused[i].length, refused[i].type, RANGE, IBV_WC_REM_ACCESS_ERR);
		reconnect(&a, &b);
	}
}

static const struct test_case cases[] = {
	CASE(flush_checks_its_range_and_placement),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
