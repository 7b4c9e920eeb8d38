/* What is moved, when, and under which checks. */
#include "scenario.h"

static void zero_length_skips_the_checks(void)
{
	PAIR(a, b);
	struct ibv_mr *empty = MAKE(ibv_reg_mr(dev.pd, NULL, 0, FULL_ACCESS));
	struct ibv_send_wr send = { .wr_id = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_recv_wr recv = { .wr_id = 1 }, *bad;
	struct ibv_sge nothing = { 0, 0, empty->lkey };

	perform(&a, IBV_WR_RDMA_WRITE, nothing, (struct target){ 0xdead, 0xbad }, IBV_WC_SUCCESS);
	perform(&a, IBV_WR_RDMA_READ, nothing, (struct target){ 0xdead, 0xbad }, IBV_WC_SUCCESS);
	MUST(ibv_post_recv(b.qp, &recv, &bad));
	post_wr(&a, &send);
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_message(&b, 1, 0, 0, 0);
	expect_access(IBV_WR_RDMA_READ, start_of(empty), false);
}

/* With no receive posted, the sends are still queued when their sources are overwritten. */
static void inline_data_and_sges_are_copied_at_post(void)
{
	PAIR(a, b);
	uint8_t data[48];
	struct ibv_sge sge = { (uintptr_t)data, sizeof(data), 0xbad };
	struct ibv_send_wr wr = request(1, IBV_WR_SEND, &sge, NOWHERE);

	fill(data, sizeof(data), 1);
	wr.send_flags |= IBV_SEND_INLINE;
	post_wr(&a, &wr);
	fill(data, sizeof(data), 9);
	fill(a.buf, 300, 2);
	sge = sge_at(&a, 0, 300);
	wr = request(2, IBV_WR_SEND, &sge, NOWHERE);
	post_wr(&a, &wr);
	explicit_bzero(&sge, sizeof(sge));
	usleep(20000);
	post_recv(&b, 1, 0, 512);
	post_recv(&b, 2, 512, 512);
	expect_message(&b, 1, 0, sizeof(data), 1);
	expect_message(&b, 2, 512, 300, 2);
}

static void write_with_immediate_consumes_a_receive(void)
{
	enum { BYTES = 200001 };
	PAIR(a, b, .bytes = 1 << 20);
	struct ibv_sge sge = sge_at(&a, 0, BYTES);
	struct ibv_send_wr wr = request(1, IBV_WR_RDMA_WRITE_WITH_IMM, &sge, target_at(&b, 4096));
	struct ibv_wc wc;

	fill(a.buf, BYTES, 1);
	wr.imm_data = htonl(0x01020304);
	post_wr(&a, &wr);
	expect_quiet(a.send_cq);
	post_recv(&b, 2, 0, 16);
	expect_done(a.send_cq, 1, IBV_WC_RDMA_WRITE);
	wc = expect_done(b.recv_cq, 2, IBV_WC_RECV_RDMA_WITH_IMM);
	CHECK(wc.byte_len == BYTES, "reports %u bytes", wc.byte_len);
	CHECK(wc.wc_flags == IBV_WC_WITH_IMM, "wc_flags is %#x", wc.wc_flags);
	CHECK(wc.imm_data == wr.imm_data, "the immediate is %#x", ntohl(wc.imm_data));
	expect_untouched(b.buf, 4096);
	expect_data(b.buf + 4096, BYTES, 1);
}

static void atomics_need_eight_aligned_bytes(void)
{
	PAIR(a, b);
	uint64_t *local = (uint64_t *)a.buf, *remote = (uint64_t *)b.buf;
	struct ibv_sge sge = sge_at(&a, 0, 8);
	struct ibv_send_wr wr = request(1, IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, target_at(&b, 0));

	*remote = 41;
	post_wr(&a, &wr);
	CHECK(expect_done(a.send_cq, 1, IBV_WC_FETCH_ADD).byte_len == 8, "byte_len is not 8");
	CHECK(*local == 41 && *remote == 42, "fetch-add gave %lu and left %lu", *local, *remote);
	wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	wr.wr.atomic.swap = 7;
	for (wr.wr.atomic.compare_add = 41; wr.wr.atomic.compare_add <= 42; wr.wr.atomic.compare_add++) {
		post_wr(&a, &wr);
		expect_done(a.send_cq, 1, IBV_WC_COMP_SWAP);
		CHECK(*local == 42, "compare-swap gave %lu", *local);
	}

	STEP("misaligned");
	wr = request(2, IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, target_at(&b, 4));
	CHECK(!attempt(&a, &wr), "succeeded");
	reconnect(&a, &b);
	STEP("short");
	sge.length = 4;
	wr = request(3, IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, target_at(&b, 0));
	CHECK(!attempt(&a, &wr), "succeeded");
	CHECK(remote[0] == 7 && !remote[1], "the target holds %lu and %lu", remote[0], remote[1]);
}

/* The send's source is the read's destination. */
static void fence_waits_for_a_read(void)
{
	enum { BYTES = 4 << 20 };
	PAIR(a, b, .bytes = BYTES + 4096);
	struct ibv_sge all = sge_at(&a, 0, BYTES), tail = sge_at(&a, BYTES - 64, 64);
	struct ibv_send_wr read = request(1, IBV_WR_RDMA_READ, &all, target_at(&b, 0));
	struct ibv_send_wr send = request(2, IBV_WR_SEND, &tail, NOWHERE);

	fill(b.buf + BYTES - 64, 64, 3);
	post_recv(&b, 2, BYTES, 64);
	send.send_flags |= IBV_SEND_FENCE;
	read.next = &send;
	post_wr(&a, &read);
	expect_message(&b, 2, BYTES, 64, 3);
	CHECK(expect_done(a.send_cq, 1, IBV_WC_RDMA_READ).byte_len == BYTES, "wrong byte_len");
}

static void write_until_refused(int fd)
{
	for (;;) {
		struct end e = make_end((struct options){ .bytes = 1 << 20 });
		struct target theirs = connect_across(&e, fd);
		enum ibv_wc_status status = IBV_WC_SUCCESS;

		memset(e.buf, 1, e.mr->length);
		for (uint32_t i = 0; status == IBV_WC_SUCCESS; i++) {
			post(&e, i, IBV_WR_RDMA_WRITE, sge_at(&e, 0, i % 2 ? e.mr->length : 8), theirs);
			status = completion(e.send_cq, i).status;
		}
		destroy_end(&e);
		tell(fd, status);
	}
}

static void nothing_lands_after_deregistration(void)
{
	struct peer writer = spawn(write_until_refused);

	for (int round = 0; round < 30; round++) {
		struct end e = make_end((struct options){ .bytes = 1 << 20 });

		connect_across(&e, writer.fd);
		while (!*(volatile uint8_t *)e.buf)
			usleep(100);
		usleep(37 * round);
		MUST(ibv_dereg_mr(e.mr));
		memset(e.buf, 0, 1 << 20);
		CHECK(hear(writer.fd) == IBV_WC_REM_ACCESS_ERR, "the writer got another status");
		expect_untouched(e.buf, 1 << 20);
	}
	kill_and_reap(writer);
}

static void echo_writes(int fd)
{
	struct end e = make_end((struct options){ .bytes = 1 << 20 });
	struct target theirs = connect_across(&e, fd);

	for (uint64_t length; (length = hear(fd));) {
		memset(e.buf, length % 255 + 1, length);
		perform(&e, IBV_WR_RDMA_WRITE, sge_at(&e, 0, length), theirs, IBV_WC_SUCCESS);
	}
}

/* The target makes no verbs call, and trusts the whole message once it sees the last byte. */
static void last_byte_of_a_write_lands_last(void)
{
	struct peer writer = spawn(echo_writes);
	struct end e = make_end((struct options){ .bytes = 1 << 20 });

	connect_across(&e, writer.fd);
	for (uint32_t length = 1; length < 1 << 20; length += length / 8 + 1) {
		memset(e.buf, 0, length);
		tell(writer.fd, length);
		while (!atomic_load((_Atomic uint8_t *)&e.buf[length - 1]))
			sched_yield();
		for (uint32_t i = length; i--;)
			CHECK(e.buf[i] == length % 255 + 1, "byte %u of %u came late", i, length);
	}
	tell(writer.fd, 0);
	join(writer);
}

static void keys_and_addresses_of_another_pd_are_refused(void)
{
	PAIR(a, b);
	struct ibv_pd *other = MAKE(ibv_alloc_pd(dev.context));
	struct ibv_mr *mr = MAKE(ibv_reg_mr(other, b.buf, 64, FULL_ACCESS));
	struct end sender = datagram_end(), receiver = datagram_end();
	struct ibv_sge sge = sge_at(&sender, 0, 8);
	struct ibv_send_wr wr = request(1, IBV_WR_SEND, &sge, NOWHERE);

	expect_access(IBV_WR_RDMA_WRITE, start_of(mr), false);
	perform(&a, IBV_WR_RDMA_WRITE, (struct ibv_sge){ (uintptr_t)mr->addr, 8, mr->lkey },
		target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	post_recv(&receiver, 1, 0, 100);
	wr.wr.ud.ah = own_ah(other);
	wr.wr.ud.remote_qpn = receiver.qp->qp_num;
	wr.wr.ud.remote_qkey = QKEY;
	CHECK(!attempt(&sender, &wr), "an AH of another PD was used");
	expect_quiet(receiver.recv_cq);
}

static void srq_buffers_belong_to_the_srqs_pd(void)
{
	struct ibv_srq *srq = make_srq(NULL);
	struct ibv_mr *mr = new_region(64, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = { (uintptr_t)mr->addr, 64, mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = 1, .sg_list = &sge, .num_sge = 1 }, *bad;

	dev.pd = MAKE(ibv_alloc_pd(dev.context));
	PAIR(a, b, .srq = srq);

	MUST(ibv_post_srq_recv(srq, &wr, &bad));
	fill(a.buf, 64, 1);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 64), NOWHERE, IBV_WC_SUCCESS);
	expect_done(b.recv_cq, 1, IBV_WC_RECV);
	expect_data(mr->addr, 64, 1);
	post_recv(&b, 2, 0, 64);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 64), NOWHERE, IBV_WC_REM_OP_ERR);
	expect_status(b.recv_cq, 2, IBV_WC_LOC_PROT_ERR);
}

static void unreliable_connection_drops_what_it_cannot_place(void)
{
	PAIR(a, b, .type = IBV_QPT_UC, .bytes = 1 << 20);

	fill(a.buf, 300000, 1);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 300000), NOWHERE, IBV_WC_SUCCESS);
	perform(&a, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), (struct target){ 8, 8 }, IBV_WC_SUCCESS);
	expect_quiet(b.recv_cq);
	perform(&a, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 300000), target_at(&b, 4096), IBV_WC_SUCCESS);
	expect_working(&a, &b);
	expect_data(b.buf + 4096, 300000, 1);
}

static const struct test_case cases[] = {
	CASE(zero_length_skips_the_checks),
	CASE(inline_data_and_sges_are_copied_at_post),
	CASE(write_with_immediate_consumes_a_receive),
	CASE(atomics_need_eight_aligned_bytes),
	CASE(fence_waits_for_a_read),
	CASE(nothing_lands_after_deregistration),
	CASE(last_byte_of_a_write_lands_last),
	CASE(keys_and_addresses_of_another_pd_are_refused),
	CASE(srq_buffers_belong_to_the_srqs_pd),
	CASE(unreliable_connection_drops_what_it_cannot_place),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
