/* What ferroce adds to the kernel device. Run as root. */
#include "scenario.h"

enum { SL_IPV4 = 2, NOBODY = 65534 };

static void only_datagrams_claim_a_grh(void)
{
	PAIR(a, b);

	post_recv(&b, 1, 0, 8);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE, IBV_WC_SUCCESS);
	CHECK(!expect_done(b.recv_cq, 1, IBV_WC_RECV).wc_flags, "an RC receive has flags");
}

/* An AH from the device's first IPv6 address to itself. */
static struct ibv_ah *ipv6_ah(void)
{
	struct ibv_ah_attr address = own_address();
	struct in6_addr *gid = (struct in6_addr *)address.grh.dgid.raw;

	for (address.grh.sgid_index = 0;; address.grh.sgid_index++) {
		MUST(ibv_query_gid(dev.context, PORT, address.grh.sgid_index, &address.grh.dgid));
		CHECK(!IN6_IS_ADDR_UNSPECIFIED(gid), "the device has no IPv6 address");
		if (!IN6_IS_ADDR_V4MAPPED(gid))
			return MAKE(ibv_create_ah(dev.pd, &address));
	}
}

/* Every receive has the same id, and they are polled only after all have arrived. */
static void sl_tells_ipv4_from_ipv6(void)
{
	for (int shared = 0; shared < 2; shared++) {
		struct end from = datagram_end();
		struct end to = make_end((struct options){ .type = IBV_QPT_UD, .srq = shared ? make_srq(NULL) : NULL });
		struct ibv_ah *by_family[] = { own_ah(dev.pd), ipv6_ah() };

		connect_end(&to, 0);
		for (int round = 0; round < 5; round++) {
			for (int i = 0; i < 12; i++) {
				post_recv(&to, 0, 128 * i, 128);
				send_datagram(&from, i, 8, by_family[(i + round) % 3 == 0], to.qp->qp_num, QKEY);
			}
			for (int i = 0; i < 12; i++) {
				struct ibv_wc wc = expect_done(to.recv_cq, 0, IBV_WC_RECV);

				STEP("datagram %d of round %d, %s an SRQ", i, round, shared ? "with" : "without");
				CHECK(wc.wc_flags == IBV_WC_GRH, "flags %#x", wc.wc_flags);
				CHECK(wc.sl == ((i + round) % 3 ? SL_IPV4 : 0), "sl is %u", wc.sl);
			}
		}
	}
}

static void extended_polling_is_repaired_too(void)
{
	open_device();
	struct ibv_cq_init_attr_ex attr = { .cqe = 16, .wc_flags = IBV_WC_STANDARD_FLAGS };
	struct ibv_cq_ex *cq = MAKE(ibv_create_cq_ex(dev.context, &attr));
	struct end from = datagram_end();
	struct end to = make_end((struct options){ .type = IBV_QPT_UD, .recv_cq = ibv_cq_ex_to_cq(cq) });
	PAIR(a, b, .recv_cq = to.recv_cq);

	connect_end(&to, 0);
	post_recv(&to, 1, 0, 128);
	send_datagram(&from, 1, 8, own_ah(dev.pd), to.qp->qp_num, QKEY);
	usleep(QUIET_MS * 1000);
	post_recv(&b, 2, 0, 8);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE, IBV_WC_SUCCESS);
	usleep(QUIET_MS * 1000);

	MUST(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	CHECK(cq->wr_id == 1 && ibv_wc_read_wc_flags(cq) == IBV_WC_GRH && ibv_wc_read_sl(cq) == SL_IPV4,
	      "the datagram's completion is wrong");
	MUST(ibv_next_poll(cq));
	CHECK(cq->wr_id == 2 && !ibv_wc_read_wc_flags(cq), "the RC completion is wrong");
	ibv_end_poll(cq);
	expect_quiet(to.recv_cq);
}

static void unmapped_buffer_does_not_crash_the_poll(void)
{
	struct end from = datagram_end(), to = datagram_end();

	post_recv(&to, 1, 0, 128);
	munmap(to.buf, to.mr->length);
	send_datagram(&from, 1, 8, own_ah(dev.pd), to.qp->qp_num, QKEY);
	expect_done(to.recv_cq, 1, IBV_WC_RECV);
}

static void sends_go_on_after_dropping_root(void)
{
	PAIR(a, b);

	CHECK(!setuid(NOBODY), "setuid: %s", strerror(errno));
	expect_working(&a, &b);
	destroy_end(&a);
}

static void what_the_kernel_lacks_is_not_supported(void)
{
	struct ibv_xrcd_init_attr xrcd = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1, .oflags = O_CREAT,
	};
	struct ibv_cq_init_attr_ex timed = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP };
	struct end e = make_end((struct options){ 0 });
	struct ibv_qp_init_attr xrc = { .qp_type = IBV_QPT_XRC_SEND, .send_cq = e.send_cq, .cap = e.cap };
	struct ibv_sge range = sge_at(&e, 0, 8);

	REFUSED_WITH(EOPNOTSUPP, ibv_open_xrcd(dev.context, &xrcd));
	REFUSED_WITH(EOPNOTSUPP, ibv_create_qp(dev.pd, &xrc));
	REFUSED_WITH(EOPNOTSUPP, ibv_reg_dmabuf_mr(dev.pd, 0, 4096, 0, memfd_create("buffer", 0), 0));
	REFUSED_WITH(EOPNOTSUPP, ibv_create_cq_ex(dev.context, &timed));
	FAILS_WITH(EOPNOTSUPP, ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &range, 1));
}

static const struct test_case cases[] = {
	CASE(only_datagrams_claim_a_grh),
	CASE(sl_tells_ipv4_from_ipv6),
	CASE(extended_polling_is_repaired_too),
	CASE(unmapped_buffer_does_not_crash_the_poll),
	CASE(sends_go_on_after_dropping_root),
	CASE(what_the_kernel_lacks_is_not_supported),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
