/* The data setters of the builder interface, and inline data. */
#include "harness.h"

/* SGEs of 100, 7 and 1 bytes arrive as one message of 108. */
static void sge_list_lengths(void)
{
	PAIR(a, b, .send_ops = IBV_QP_EX_WITH_SEND);
	struct ibv_sge list[] = { sge_at(&a, 0, 100), sge_at(&a, 1000, 7), sge_at(&a, 2000, 1) };
	uint8_t message[108];

	fill(message, sizeof(message), 1);
	memcpy(a.buf, message, 100);
	memcpy(a.buf + 1000, message + 100, 7);
	memcpy(a.buf + 2000, message + 107, 1);
	post_recv(&b, 1, 0, 1024);
	ibv_wr_start(a.qpx);
	ibv_wr_send(next_wr(&a, 1, 0));
	ibv_wr_set_sge_list(a.qpx, COUNT(list), list);
	MUST(ibv_wr_complete(a.qpx));
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_message(&b, 1, 0, 108, 1);
}

static void send_16_inline(unsigned flags)
{
	PAIR(a, b, .send_ops = IBV_QP_EX_WITH_SEND);
	uint8_t message[16];

	fill(message, sizeof(message), 1);
	post_recv(&b, 1, 0, 64);
	ibv_wr_start(a.qpx);
	ibv_wr_send(next_wr(&a, 1, flags));
	ibv_wr_set_inline_data(a.qpx, message, sizeof(message));
	explicit_bzero(message, sizeof(message));
	MUST(ibv_wr_complete(a.qpx));
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_message(&b, 1, 0, 16, 1);
}

/* 16 inline bytes arrive whole, copied during the setter. */
static void inline_data(void)
{
	send_16_inline(IBV_SEND_INLINE);
}

/* The same without IBV_SEND_INLINE, which ibv_wr_post(3) does not ask for. */
static void inline_data_without_flag(void)
{
	send_16_inline(0);
}

/* Inline buffers of 3 and 5 bytes arrive as one message of 8. */
static void inline_list(void)
{
	PAIR(a, b, .send_ops = IBV_QP_EX_WITH_SEND);
	uint8_t head[8], tail[5];
	struct ibv_data_buf list[] = { { head, 3 }, { tail, 5 } };

	fill(head, 8, 1);
	memcpy(tail, head + 3, 5);
	memset(head + 3, 0, 5);
	post_recv(&b, 1, 0, 64);
	ibv_wr_start(a.qpx);
	ibv_wr_send(next_wr(&a, 1, IBV_SEND_INLINE));
	ibv_wr_set_inline_data_list(a.qpx, COUNT(list), list);
	MUST(ibv_wr_complete(a.qpx));
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_message(&b, 1, 0, 8, 1);
}

/* An inline list of twice the limit fails wr_complete and spares queued work. */
static void inline_list_too_long(void)
{
	PAIR(a, b, .send_ops = IBV_QP_EX_WITH_SEND);
	struct ibv_data_buf half = { a.buf + 4096, a.cap.max_inline_data }, list[] = { half, half };

	fill(a.buf, 8192, 1);
	post(&a, 1, IBV_WR_SEND, sge_at(&a, 0, 100), NOWHERE); /* waits for a receive */
	ibv_wr_start(a.qpx);
	ibv_wr_send(next_wr(&a, 2, IBV_SEND_INLINE));
	ibv_wr_set_inline_data_list(a.qpx, COUNT(list), list);
	CHECK(ibv_wr_complete(a.qpx), "wr_complete accepted twice max_inline_data");
	post_recv(&b, 1, 0, 4096);
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_message(&b, 1, 0, 100, 1);
	expect_working(&a, &b);
}

/* Inline SGEs whose total wraps at 2^32 are refused, and nothing is sent. */
static void inline_length_wraps(void)
{
	PAIR(a, b);
	struct ibv_sge list[] = { sge_at(&a, 0, 0xffffffff), sge_at(&a, 0, 2) };
	struct ibv_send_wr wr = request(1, IBV_WR_SEND, list, NOWHERE), *bad = NULL;
	int err;

	wr.num_sge = 2;
	wr.send_flags |= IBV_SEND_INLINE;
	err = ibv_post_send(a.qp, &wr, &bad);
	expect_refusal(err, bad, &wr);
	expect_working(&a, &b);
}

/* An inline READ or atomic fails, or runs as if not inline; its buffer is never taken for an SGE. */
static void inline_read_and_atomic(void)
{
	for (int atomic = 0; atomic < 2; atomic++) {
		PAIR(a, b);
		uint32_t length = atomic ? 8 : sizeof(struct ibv_sge);
		struct ibv_sge sge = sge_at(&a, 0, length), decoy = sge_at(&a, 4096, length);
		struct ibv_send_wr wr = request(1, atomic ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ,
						&sge, target_at(&b, 0));
		bool done;

		STEP(atomic ? "fetch-add" : "READ");
		memcpy(a.buf, &decoy, sizeof(decoy));
		fill(b.buf, length, 1);
		wr.send_flags |= IBV_SEND_INLINE;
		done = attempt(&a, &wr);
		expect_untouched(a.buf + 4096, length);
		if (done)
			expect_data(a.buf, length, 1);
	}
}

/* A setter with no builder before it, refused or ignored, leaves earlier requests alone. */
static void setter_without_builder(void)
{
	PAIR(a, b, .send_ops = IBV_QP_EX_WITH_SEND);

	fill(a.buf, 100, 1);
	fill(a.buf + 4096, 100, 2);
	ibv_wr_start(a.qpx);
	ibv_wr_send(next_wr(&a, 1, 0)); /* waits for a receive */
	set_sge(&a, 0, 100);
	MUST(ibv_wr_complete(a.qpx));
	usleep(50000);

	ibv_wr_start(a.qpx);
	set_sge(&a, 4096, 100);
	note(ibv_wr_complete(a.qpx) ? "refused" : "ignored");
	usleep(50000);

	post_recv(&b, 1, 0, 256);
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_message(&b, 1, 0, 100, 1);
	expect_working(&a, &b);
}

static const struct test_case cases[] = {
	CASE(sge_list_lengths),
	CASE(inline_data),
	CASE(inline_data_without_flag),
	CASE(inline_list),
	CASE(inline_list_too_long),
	CASE(inline_length_wraps),
	CASE(inline_read_and_atomic),
	CASE(setter_without_builder),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
