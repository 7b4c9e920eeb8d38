/* Every limit that the device reports can be reached, and not passed. */
#include "scenario.h"

enum { INLINE_BYTES = 512 };

static struct ibv_qp *try_qp(struct ibv_cq *cq, struct ibv_qp_cap cap)
{
	return ibv_create_qp(dev.pd, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC, .send_cq = cq,
								 .recv_cq = cq, .cap = cap });
}

/* An end that is connected to itself. */
static struct end loop_with(struct ibv_qp_cap cap, struct ibv_cq *send_cq, struct ibv_cq *recv_cq)
{
	struct end e = make_end((struct options){ .send_cq = send_cq, .recv_cq = recv_cq });
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .send_cq = e.send_cq,
					 .recv_cq = e.recv_cq, .cap = cap };

	MUST(ibv_destroy_qp(e.qp));
	e.qp = MAKE(ibv_create_qp(dev.pd, &attr));
	connect_end(&e, e.qp->qp_num);
	return e;
}

static void limits_are_generous(void)
{
	open_device();
	CHECK(dev.attr.max_sge >= 32 && dev.attr.max_sge_rd >= 32 && dev.attr.max_srq_sge >= 32, "few SGEs");
	CHECK(dev.attr.max_cqe >= (4 << 20) - 1 && dev.attr.max_qp >= 65536, "few CQEs or QPs");
	CHECK(dev.port.max_msg_sz >= 1u << 31, "messages end at %u bytes", dev.port.max_msg_sz);
	CHECK(dev.attr.vendor_id && dev.attr.vendor_id != 0xffffff, "vendor %#x", dev.attr.vendor_id);
}

static void sizes_past_a_limit_are_refused(void)
{
	struct ibv_cq *cq = make_cq(1);
	uint32_t wrs = dev.attr.max_qp_wr + 1, sges = dev.attr.max_sge + 1;
	const struct ibv_qp_cap caps[] = {
		{ wrs, 1, 1, 1 }, { 1, wrs, 1, 1 }, { 1, 1, sges, 1 }, { 1, 1, 1, sges },
		{ 1, 1, 1, 1, UINT32_MAX }, { UINT32_MAX, 1, 1, 1 },
	};
	struct ibv_srq_init_attr deep = { .attr = { dev.attr.max_srq_wr + 1, 1 } };
	struct ibv_srq_init_attr wide = { .attr = { 1, dev.attr.max_srq_sge + 1 } };

	for (size_t i = 0; i < COUNT(caps); i++)
		REFUSED_WITH(EINVAL, try_qp(cq, caps[i]));
	REFUSED_WITH(EINVAL, ibv_create_cq(dev.context, dev.attr.max_cqe + 1, NULL, NULL, 0));
	REFUSED_WITH(EINVAL, ibv_create_srq(dev.pd, &deep));
	REFUSED_WITH(EINVAL, ibv_create_srq(dev.pd, &wide));
	deep.attr = (struct ibv_srq_attr){ dev.attr.max_srq_wr, dev.attr.max_srq_sge };
	MAKE(ibv_create_srq(dev.pd, &deep));
}

static void most_sges_and_inline_bytes(void)
{
	open_device();

	int count = dev.attr.max_sge;
	struct end e = loop_with((struct ibv_qp_cap){ 2, 2, count, count, INLINE_BYTES }, NULL, NULL);
	struct ibv_sge from[count], to[count];
	struct ibv_send_wr send = request(1, IBV_WR_SEND, from, NOWHERE);
	struct ibv_send_wr read = request(2, IBV_WR_RDMA_READ, to, target_at(&e, 0));
	struct ibv_recv_wr recv = { .wr_id = 1, .sg_list = to, .num_sge = count }, *bad;

	for (int i = 0; i < count; i++) {
		from[i] = sge_at(&e, 200 * (count - 1 - i), 200);
		to[i] = sge_at(&e, 32768 + 256 * i, 200);
		fill((uint8_t *)from[i].addr, 200, i);
	}
	send.num_sge = read.num_sge = count;
	MUST(ibv_post_recv(e.qp, &recv, &bad));
	post_wr(&e, &send);
	expect_done(e.send_cq, 1, IBV_WC_SEND);
	expect_done(e.recv_cq, 1, IBV_WC_RECV);
	for (int i = 0; i < count; i++)
		expect_data((uint8_t *)to[i].addr, 200, i);
	post_wr(&e, &read);
	expect_done(e.send_cq, 2, IBV_WC_RDMA_READ);
	for (int i = 0; i < count; i++)
		expect_data((uint8_t *)to[i].addr, 200, count - 1 - i);

	STEP("inline");
	fill(e.buf, INLINE_BYTES, 3);
	from[0] = sge_at(&e, 0, INLINE_BYTES);
	send = request(3, IBV_WR_SEND, from, NOWHERE);
	send.send_flags |= IBV_SEND_INLINE;
	post_recv(&e, 3, 4096, 4096);
	post_wr(&e, &send);
	expect_message(&e, 3, 4096, INLINE_BYTES, 3);
}

/* Flushed receives fill the largest CQ, a deepest queue at a time. */
static void deepest_queues(void)
{
	open_device();

	uint32_t depth = dev.attr.max_qp_wr;
	struct ibv_cq *cq = make_cq(dev.attr.max_cqe);
	struct end e = loop_with((struct ibv_qp_cap){ depth, depth, 1, 1 }, cq, cq);
	int posted = 0;

	for (uint32_t i = 0; i < depth; i++)
		post(&e, i, IBV_WR_SEND, sge_at(&e, 0, 8), NOWHERE);
	MUST(set_state(e.qp, IBV_QPS_ERR));
	for (uint32_t i = 0; i < depth; i++)
		expect_status(cq, i, IBV_WC_WR_FLUSH_ERR);
	while (posted < dev.attr.max_cqe) {
		MUST(set_state(e.qp, IBV_QPS_RESET));
		MUST(to_init(&e));
		for (uint32_t i = 0; i < depth && posted < dev.attr.max_cqe; i++)
			post_recv(&e, posted++, 0, 8);
		MUST(set_state(e.qp, IBV_QPS_ERR));
		if (posted < dev.attr.max_cqe)
			e = loop_with((struct ibv_qp_cap){ 1, depth, 1, 1 }, cq, cq);
	}
	for (int i = 0; i < posted; i++)
		expect_status(cq, i, IBV_WC_WR_FLUSH_ERR);
}

/* One small file, mapped over and over, stands in for gigabytes of memory. */
static uint8_t *repeating(size_t length, size_t period)
{
	uint8_t *start = mmap(NULL, length + period, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int fd = memfd_create("period", 0);

	CHECK(start != MAP_FAILED && !ftruncate(fd, period), "no room for the buffer");
	for (size_t at = 0; at < length; at += period)
		mmap(start + at, period, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
	mprotect(start + length, period, PROT_READ | PROT_WRITE);
	return start;
}

static void longest_message(void)
{
	enum { PERIOD = 4 << 20 };
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	PAIR(a, b);
	uint32_t length = dev.port.max_msg_sz;
	uint8_t *from = repeating(length, PERIOD), *to = repeating(length, PERIOD);
	struct ibv_mr *source = MAKE(ibv_reg_mr(dev.pd, from, length + 1ul, FULL_ACCESS));
	struct ibv_mr *sink = MAKE(ibv_reg_mr(dev.pd, to, length + 1ul, FULL_ACCESS));
	struct ibv_sge out = { (uintptr_t)from, length, source->lkey }, in = { (uintptr_t)to, length, sink->lkey };
	struct ibv_send_wr too_long = request(1, IBV_WR_RDMA_WRITE, &out, start_of(sink));

	case_seconds *= 4;
	post_recv_sge(&b, 1, in);
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		bool is_read = opcodes[i] == IBV_WR_RDMA_READ;

		STEP("opcode %d", opcodes[i]);
		fill(from, PERIOD, i);
		perform(&a, opcodes[i], is_read ? in : out, start_of(is_read ? source : sink), IBV_WC_SUCCESS);
		expect_data(to, PERIOD, i);
	}
	CHECK(expect_done(b.recv_cq, 1, IBV_WC_RECV).byte_len == length, "a wrong length");
	STEP("one byte more");
	out.length++;
	CHECK(!attempt(&a, &too_long), "it was sent");
}

static void most_qps(void)
{
	PAIR(a, b);
	struct ibv_qp_cap small = { 1, 1, 1, 1 };
	struct end first = a, last = b;

	for (int made = 2; made < dev.attr.max_qp; made++) {
		STEP("QP %d", made);
		last.qp = MAKE(try_qp(b.recv_cq, small));
		if (made == 2)
			first.qp = last.qp;
	}
	REFUSED_WITH(ENOMEM, try_qp(b.recv_cq, small));
	first.send_cq = b.recv_cq;
	connect_ends(&first, &last);
	perform(&first, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), target_at(&b, 0), IBV_WC_SUCCESS);
	expect_working(&a, &b);
	MUST(ibv_destroy_qp(last.qp));
	MAKE(try_qp(b.recv_cq, small));
}

/* Makes objects up to a limit, given how many exist, and checks that the next is refused. */
#define EXHAUST(limit, existing, call) do { \
	for (int made = existing; made < dev.attr.limit; made++) \
		CHECK(call, #limit " is %d, but object %d failed: %s", dev.attr.limit, made + 1, strerror(errno)); \
	REFUSED_WITH(ENOMEM, call); \
} while (0)

static void most_of_the_other_objects(void)
{
	PAIR(a, b);
	struct ibv_srq_init_attr srq = { .attr = { 1, 1 } };
	struct ibv_ah_attr address = own_address();

	EXHAUST(max_pd, 1, ibv_alloc_pd(dev.context));
	EXHAUST(max_ah, 0, ibv_create_ah(dev.pd, &address));
	EXHAUST(max_mr, 2, ibv_reg_mr(dev.pd, a.buf, 0, 0));
	EXHAUST(max_mw, 0, ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
	EXHAUST(max_cq, 4, ibv_create_cq(dev.context, 1, NULL, NULL, 0));
	EXHAUST(max_srq, 0, ibv_create_srq(dev.pd, &srq));
	expect_working(&a, &b);
}

static void most_multicast_groups(void)
{
	struct end e = datagram_end();
	union ibv_gid group = { .raw = { 0xff, 0x0e } };

	for (int joined = 0; joined <= dev.attr.max_mcast_grp; joined++) {
		group.global.interface_id = joined + 1;
		FAILS_WITH(joined < dev.attr.max_mcast_grp ? 0 : ENOMEM, ibv_attach_mcast(e.qp, &group, 0));
	}
}

static const struct test_case cases[] = {
	CASE(limits_are_generous),
	CASE(sizes_past_a_limit_are_refused),
	CASE(most_sges_and_inline_bytes),
	LONG_CASE(deepest_queues),
	LONG_CASE(longest_message),
	LONG_CASE(most_qps),
	CASE(most_multicast_groups),
	LONG_CASE(most_of_the_other_objects),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
