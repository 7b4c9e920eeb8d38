/* Retries and segmentation. */
#include "harness.h"

/* With rnr_retry 7 and no receive, the post returns and the SEND waits for one. */
static void rnr_retries_for_ever(void)
{
	PAIR(a, b);

	fill(a.buf, 10000, 1);
	STEP("posting");
	post(&a, 1, IBV_WR_SEND, sge_at(&a, 0, 10000), NOWHERE);
	STEP("no receive yet");
	for (int i = 0; i < 4; i++)
		expect_quiet(a.send_cq);
	STEP("receive posted");
	post_recv(&b, 1, 0, 10000);
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_message(&b, 1, 0, 10000, 1);
}

/* Sizes around the path MTU arrive intact, and their padding does not. */
static void sizes_around_the_mtu(void)
{
	open_device();
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= dev.port.active_mtu; mtu++) {
		PAIR(a, b, .mtu = mtu);
		uint32_t m = 128 << mtu, sizes[] = { m - 1, m, m + 1, m + 2, m + 3, m + 4, 2 * m + 1 };

		for (size_t i = 0; i < COUNT(sizes); i++) {
			enum { WRITTEN = 0, SENT = 16384, READ_BACK = 32768 };
			uint32_t size = sizes[i];

			STEP("%u bytes at MTU %u", size, m);
			memset(b.buf, 0, 32768);
			memset(a.buf + READ_BACK, 0, 16384);
			fill(a.buf, size + 8, size);
			post_recv(&b, 2, SENT, size + 8);
			post(&a, 1, IBV_WR_RDMA_WRITE, sge_at(&a, 0, size), target_at(&b, WRITTEN));
			post(&a, 2, IBV_WR_SEND, sge_at(&a, 0, size), NOWHERE);
			post(&a, 3, IBV_WR_RDMA_READ, sge_at(&a, READ_BACK, size), target_at(&b, WRITTEN));
			expect_done(a.send_cq, 1, IBV_WC_RDMA_WRITE);
			expect_done(a.send_cq, 2, IBV_WC_SEND);
			expect_done(a.send_cq, 3, IBV_WC_RDMA_READ);
			expect_message(&b, 2, SENT, size, size);
			expect_data(b.buf + WRITTEN, size, size);
			expect_data(a.buf + READ_BACK, size, size);
			expect_untouched(b.buf + WRITTEN + size, 8);
			expect_untouched(a.buf + READ_BACK + size, 8);
		}
	}
}

static const struct test_case cases[] = {
	CASE(rnr_retries_for_ever),
	CASE(sizes_around_the_mtu),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
