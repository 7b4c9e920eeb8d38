/* What FLUSH checks. */
#include "flush.h"

static void flush_checks_its_range_and_placement(void)
{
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
