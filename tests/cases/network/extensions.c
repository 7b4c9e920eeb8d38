/* The rarer RC operations between two copies of this program, in both directions at once. */
#include "features/flush.h"
#include "meeting.h"

enum { ROUNDS = 30, MESSAGES = 16384 };

static struct target swap_targets(struct target ours)
{
	uint64_t addr = swap(ours.addr);

	return (struct target){ addr, swap(ours.rkey) };
}

static void send_with_invalidate(void)
{
	struct end e = meet_with((struct options){ .timeout = 14 });
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind_info window = { e.mr, (uintptr_t)e.buf + 2 * MESSAGES, 64, REMOTE_ACCESS };
	struct target theirs;
	uint32_t rkey = mw->rkey;

	connect_across(&e, other);
	for (unsigned n = 0; n < ROUNDS; n++) {
		/* The key rides on a message's only packet, or on its last. */
		struct ibv_sge sge = sge_at(&e, 0, n % 2 ? 100 : 10000);
		struct ibv_send_wr send = request(2, IBV_WR_SEND_WITH_INV, &sge, NOWHERE);
		struct ibv_send_wr bind = {
			.wr_id = 1, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
			.bind_mw = { mw, rkey = ibv_inc_rkey(rkey), window },
		};
		struct ibv_wc wc;

		STEP("round %u", n);
		post_wr(&e, &bind);
		expect_done(e.send_cq, 1, IBV_WC_BIND_MW);
		mw->rkey = rkey;
		post_recv(&e, 2, MESSAGES, MESSAGES);
		theirs = swap_targets((struct target){ window.addr, rkey });
		fill(e.buf, sge.length, n);
		perform(&e, IBV_WR_RDMA_WRITE, sge_at(&e, 0, 64), theirs, IBV_WC_SUCCESS);
		send.invalidate_rkey = theirs.rkey;
		post_wr(&e, &send);
		expect_done(e.send_cq, 2, IBV_WC_SEND);
		wc = expect_message(&e, 2, MESSAGES, sge.length, n);
		CHECK(wc.invalidated_rkey == rkey, "the key is not reported");
		expect_data((uint8_t *)window.addr, 64, n);
	}
	swap(0);
	fill(e.buf, 64, ROUNDS);
	/* A NAK that is lost is not repeated, so the status may be that of a timeout. */
	if (side()) {
		post(&e, 3, IBV_WR_RDMA_WRITE, sge_at(&e, 0, 64), theirs);
		CHECK(completion(e.send_cq, 3).status != IBV_WC_SUCCESS, "the key still works");
	}
	swap(0);
	expect_data((uint8_t *)window.addr, 64, ROUNDS - 1);
}

static void atomic_writes(void)
{
	struct end e = meet_with((struct options){ .timeout = 14, .send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE });
	struct target theirs = connect_across(&e, other);
	uint8_t words[8 * ROUNDS];

	fill(words, sizeof(words), side());
	for (size_t offset = 0; offset < sizeof(words); offset += 8, theirs.addr += 8) {
		uint64_t word;

		memcpy(&word, words + offset, 8);
		MUST(atomic_write(&e, theirs, word));
		expect_done(e.send_cq, 1, IBV_WC_ATOMIC_WRITE);
	}
	swap(0);
	expect_data(e.buf, sizeof(words), !side());
	expect_untouched(e.buf + sizeof(words), 64);
}

/* Once a FLUSH has completed, the WRITE before it is in the peer's memory. */
static void flushes(void)
{
	struct end e = meet_with((struct options){ .timeout = 14, .send_ops = WITH_FLUSH });
	struct ibv_mr *mr = new_region(MESSAGES, FULL_ACCESS | ACCESS_FLUSH_GLOBAL);
	struct ibv_qp_attr rights = { .qp_access_flags = REMOTE_ACCESS | ACCESS_FLUSH_GLOBAL };
	struct ibv_sge sge = sge_at(&e, 0, MESSAGES);
	struct ibv_send_wr write;
	struct target theirs;

	connect_across(&e, other);
	MUST(ibv_modify_qp(e.qp, &rights, IBV_QP_ACCESS_FLAGS));
	theirs = swap_targets(start_of(mr));
	write = request(2, IBV_WR_RDMA_WRITE, &sge, theirs);
	write.send_flags = 0;
	for (unsigned n = 0; n < ROUNDS; n++) {
		STEP("round %u", n);
		fill(e.buf, MESSAGES, n);
		post_wr(&e, &write);
		flush(&e, theirs, MESSAGES, GLOBAL, n % 2 ? RANGE : WHOLE_REGION, IBV_WC_SUCCESS);
		swap(0);
		expect_data(mr->addr, MESSAGES, n);
		swap(0);
	}
}

static const struct test_case cases[] = {
	CASE(send_with_invalidate), CASE(atomic_writes), CASE(flushes),
};

int main(int argc, char **argv)
{
	listen_if_server();
	return run_cases(cases, COUNT(cases), argc, argv);
}
