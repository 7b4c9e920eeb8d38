/* Run with --pkeys 0xffff,0x8001,0x0001,0x8002. */
#include "scenario.h"

enum { DEFAULT, FULL_1, LIMITED_1, FULL_2, TABLE_LENGTH };

static const uint16_t table[] = { 0xffff, 0x8001, 0x0001, 0x8002 };

static const struct { int from, to; bool allowed; } meetings[] = {
	{ FULL_1, FULL_1, true }, { FULL_1, LIMITED_1, true }, { LIMITED_1, FULL_1, true },
	{ LIMITED_1, LIMITED_1, false }, { FULL_1, FULL_2, false }, { DEFAULT, FULL_1, false },
};

static int set_partition(struct end *e, uint16_t index)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .pkey_index = index };

	return ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX);
}

static void connect_in(struct end *e, int index, uint32_t peer_qpn)
{
	MUST(to_init(e));
	MUST(set_partition(e, index));
	MUST(to_rtr(e, peer_qpn));
	MUST(to_rts(e));
}

static uint32_t violations(void)
{
	open_device();
	MUST(ibv_query_port(dev.context, PORT, &dev.port));
	return dev.port.bad_pkey_cntr;
}

static void table_is_the_launchs(void)
{
	struct end e = make_end((struct options){ 0 });
	__be16 pkey;

	CHECK(dev.port.pkey_tbl_len == TABLE_LENGTH, "%d entries", dev.port.pkey_tbl_len);
	for (int i = 0; i < TABLE_LENGTH; i++) {
		CHECK(!ibv_query_pkey(dev.context, PORT, i, &pkey) && ntohs(pkey) == table[i], "entry %d", i);
		CHECK(ibv_get_pkey_index(dev.context, PORT, pkey) == i, "the index of %#x", table[i]);
	}
	CHECK(ibv_query_pkey(dev.context, PORT, TABLE_LENGTH, &pkey), "an entry past the end");
	CHECK(ibv_get_pkey_index(dev.context, PORT, htons(0x8003)) < 0, "an absent key has an index");
	MUST(to_init(&e));
	MUST(set_partition(&e, FULL_2));
	FAILS_WITH(EINVAL, set_partition(&e, TABLE_LENGTH));
	CHECK(query_state(e.qp).pkey_index == FULL_2, "the QP reports another index");
}

static void membership_decides_who_may_talk(void)
{
	const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < COUNT(types) * COUNT(meetings); i++) {
		typeof(meetings[0]) meeting = meetings[i / COUNT(types)];
		struct options options = { .type = types[i % COUNT(types)], .timeout = 8 };
		struct end a = make_end(options), b = make_end(options);
		uint32_t before = violations();
		bool times_out = options.type == IBV_QPT_RC && !meeting.allowed;

		STEP("QP type %d, %#x to %#x", options.type, table[meeting.from], table[meeting.to]);
		connect_in(&a, meeting.from, b.qp->qp_num);
		connect_in(&b, meeting.to, a.qp->qp_num);
		post_recv(&b, 1, 0, 100);
		fill(a.buf, 8, 1);
		if (options.type == IBV_QPT_UD)
			send_datagram(&a, 1, 8, own_ah(dev.pd), b.qp->qp_num, QKEY);
		else
			perform(&a, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE,
				times_out ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);

		if (meeting.allowed) {
			expect_done(b.recv_cq, 1, IBV_WC_RECV);
			CHECK(violations() == before, "a violation was counted");
			continue;
		}
		for (double deadline = now() + patience(); violations() == before; usleep(1000))
			CHECK(now() < deadline, "no violation was counted");
		expect_untouched(b.buf, 100);
		expect_state(b.qp, IBV_QPS_RTS);
	}
}

static const struct test_case cases[] = {
	CASE(table_is_the_launchs),
	CASE(membership_decides_who_may_talk),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
