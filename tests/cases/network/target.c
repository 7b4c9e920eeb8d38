/* The target of the bad packets that tests/scripts/bad_packets.py sends from the other host. */
#include "meeting.h"

enum { PEER_QPN = 0x1234, RC_ENDS = 6, BYTES = 4096 };

static void announce(struct end *e)
{
	connect_end(e, PEER_QPN);
	post_recv(e, 1, 0, BYTES);
	tell(other, e->qp->qp_num);
	tell(other, (uintptr_t)e->buf);
	tell(other, e->mr->rkey);
}

static void only_the_good_packet_changes_memory(void)
{
	struct end ends[RC_ENDS + 2] = { 0 };

	meet();
	for (unsigned i = 0; i < COUNT(ends); i++) {
		enum ibv_qp_type type = i < RC_ENDS ? IBV_QPT_RC : i == RC_ENDS ? IBV_QPT_UC : IBV_QPT_UD;

		ends[i] = make_end((struct options){ .type = type, .bytes = BYTES });
		announce(&ends[i]);
	}
	hear(other);
	CHECK(!memcmp(ends[0].buf + 8, "good", 4), "the good WRITE did not land");
	memset(ends[0].buf + 8, 0, 4);
	for (unsigned i = 0; i < COUNT(ends); i++) {
		bool was_refused = i > 0 && i < RC_ENDS;
		struct ibv_wc wc;

		STEP("QP %u", i);
		expect_untouched(ends[i].buf, BYTES);
		CHECK(query_state(ends[i].qp).qp_state == (was_refused ? IBV_QPS_ERR : IBV_QPS_RTS),
		      "wrong state");
		CHECK(ibv_poll_cq(ends[i].recv_cq, 1, &wc) == was_refused, "wrong completions");
	}
}

static const struct test_case cases[] = { CASE(only_the_good_packet_changes_memory) };

int main(int argc, char **argv)
{
	listen_if_server();
	return run_cases(cases, COUNT(cases), argc, argv);
}
