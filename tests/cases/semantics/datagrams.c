/* UD: what is dropped, what the GRH holds, and multicast. */
#include "scenario.h"

static const union ibv_gid GROUP = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

static uint32_t qkey_violations(void)
{
	MUST(ibv_query_port(dev.context, PORT, &dev.port));
	return dev.port.qkey_viol_cntr;
}

static void undeliverable_datagrams_vanish(void)
{
	struct end a = datagram_end(), b = datagram_end(), gone = datagram_end();
	uint32_t unknown = gone.qp->qp_num, before = qkey_violations();
	struct ibv_ah *ah = own_ah(dev.pd);

	destroy_end(&gone);
	send_datagram(&a, 1, 64, ah, b.qp->qp_num, QKEY);
	expect_quiet(b.recv_cq);
	post_recv(&b, 5, 0, 200);
	send_datagram(&a, 2, 64, ah, b.qp->qp_num, QKEY + 1);
	send_datagram(&a, 3, 64, ah, unknown, QKEY);
	send_datagram(&a, 4, 64, ah, unknown ^ 0x400000, QKEY);
	send_datagram(&a, 5, 100, ah, b.qp->qp_num, QKEY);
	CHECK(expect_datagram(&b, 5, 100).src_qp == a.qp->qp_num, "a wrong src_qp");
	CHECK(qkey_violations() == before + 1, "%u Q_Key violations", qkey_violations() - before);
}

/* A receiver that falls behind for a moment loses nothing; one that stays away does. */
static void datagrams_wait_briefly_for_a_busy_receiver(void)
{
	enum { RECEIVES = 8 };
	struct end a = datagram_end(), b = datagram_end();
	struct ibv_ah *ah = own_ah(dev.pd);

	for (int stays_away = 0; stays_away < 2; stays_away++) {
		for (int i = 0; i < RECEIVES; i++)
			post_recv(&b, i, 200 * i, 200);
		for (int i = 0; i <= RECEIVES; i++)
			send_datagram(&a, i, 64, ah, b.qp->qp_num, QKEY);
		usleep(stays_away ? 1000 * QUIET_MS : 3000);
		post_recv(&b, RECEIVES, 200 * RECEIVES, 200);
		for (int i = 0; i < RECEIVES + !stays_away; i++)
			expect_done(b.recv_cq, i, IBV_WC_RECV);
		expect_quiet(b.recv_cq);
	}
}

static void high_bit_selects_the_senders_qkey(void)
{
	struct end a = datagram_end(), b = datagram_end();

	post_recv(&b, 1, 0, 200);
	send_datagram(&a, 1, 8, own_ah(dev.pd), b.qp->qp_num, 0x80000000);
	expect_datagram(&b, 1, 8);
}

static void send_above_the_mtu_is_a_local_error(void)
{
	struct end a = datagram_end(), b = datagram_end();
	uint32_t mtu = 128 << dev.port.active_mtu;
	struct ibv_ah *ah = own_ah(dev.pd);

	post_recv(&b, 1, 0, 8192);
	post_datagram(&a, 2, mtu + 1, ah, b.qp->qp_num, QKEY);
	expect_status(a.send_cq, 2, IBV_WC_LOC_LEN_ERR);
	expect_state(a.qp, IBV_QPS_SQE);
	MUST(set_state(a.qp, IBV_QPS_RTS));
	send_datagram(&a, 1, mtu, ah, b.qp->qp_num, QKEY);
	expect_datagram(&b, 1, mtu);
}

static void receive_needs_room_for_the_grh(void)
{
	struct end a = datagram_end(), b = datagram_end();

	post_recv(&b, 1, 0, GRH_BYTES + 63);
	send_datagram(&a, 1, 64, own_ah(dev.pd), b.qp->qp_num, QKEY);
	expect_status(b.recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_untouched(b.buf + GRH_BYTES + 63, 64);
}

static void ipv4_header_fills_the_end_of_the_grh(void)
{
	struct end a = datagram_end(), b = datagram_end();
	struct ibv_ah_attr address = own_address();
	const uint8_t *ip = b.buf + 20;
	struct ibv_wc wc;

	address.grh.traffic_class = 0x68;
	post_recv(&b, 1, 0, 200);
	send_datagram(&a, 1, 64, MAKE(ibv_create_ah(dev.pd, &address)), b.qp->qp_num, QKEY);
	wc = expect_datagram(&b, 1, 64);
	CHECK(ip[0] == 0x45 && ip[1] == 0x68 && ip[9] == IPPROTO_UDP, "version %#x, class %#x", ip[0], ip[1]);
	CHECK(!memcmp(ip + 12, dev.gid.raw + 12, 4) && !memcmp(ip + 16, dev.gid.raw + 12, 4),
	      "wrong addresses");
	CHECK(wc.sl == 2, "sl is %d, but UCX takes only 2 to mean IPv4", wc.sl);

	STEP("replying");
	post_recv(&a, 2, 0, 200);
	send_datagram(&b, 2, 8, MAKE(ibv_create_ah_from_wc(dev.pd, &wc, (void *)b.buf, PORT)), wc.src_qp, QKEY);
	expect_datagram(&a, 2, 8);
}

static struct ibv_ah *group_ah(void)
{
	struct ibv_ah_attr address = own_address();

	address.grh.dgid = GROUP;
	return MAKE(ibv_create_ah(dev.pd, &address));
}

static void member(int fd)
{
	struct end e = datagram_end();

	MUST(ibv_attach_mcast(e.qp, &GROUP, 0));
	for (uint64_t id; (id = hear(fd));) {
		post_recv(&e, id, 0, 200);
		tell(fd, 0);
		expect_datagram(&e, id, 100);
	}
}

static void multicast_reaches_each_member_once(void)
{
	struct peer other = spawn(member);
	struct end sender = datagram_end(), members[] = { datagram_end(), datagram_end() };
	struct ibv_ah *ah = group_ah();

	MUST(ibv_attach_mcast(members[0].qp, &GROUP, 0));
	MUST(ibv_attach_mcast(members[0].qp, &GROUP, 0));
	MUST(ibv_attach_mcast(members[1].qp, &GROUP, 0));
	for (int id = 1; id <= 2; id++) {
		post_recv(&members[0], id, 0, 200);
		post_recv(&members[1], id, 0, 200);
	}
	post_recv(&sender, 1, 0, 200);
	tell(other.fd, 1);
	hear(other.fd);
	send_datagram(&sender, 1, 100, ah, 0xffffff, QKEY);
	expect_datagram(&members[0], 1, 100);
	expect_datagram(&members[1], 1, 100);

	STEP("after one member has left");
	FAILS_WITH(EBUSY, ibv_destroy_qp(members[0].qp));
	MUST(ibv_detach_mcast(members[0].qp, &GROUP, 0));
	FAILS_WITH(EINVAL, ibv_detach_mcast(members[0].qp, &GROUP, 0));
	tell(other.fd, 2);
	hear(other.fd);
	send_datagram(&sender, 2, 100, ah, 0xffffff, QKEY);
	expect_datagram(&members[1], 2, 100);
	expect_quiet(members[0].recv_cq);
	expect_quiet(sender.recv_cq);
	tell(other.fd, 0);
	join(other);
}

static void multicast_needs_a_group_and_a_ud_qp(void)
{
	struct end datagrams = datagram_end(), connected = make_end((struct options){ 0 });

	FAILS_WITH(EINVAL, ibv_attach_mcast(connected.qp, &GROUP, 0));
	FAILS_WITH(EINVAL, ibv_attach_mcast(datagrams.qp, &dev.gid, 0));
}

static void send_and_leave(int fd)
{
	struct end e = datagram_end();
	struct ibv_ah *ah = own_ah(dev.pd);
	uint32_t qpn = hear(fd);

	for (int i = 0; i < 10; i++)
		post_datagram(&e, 7, 100, ah, qpn, QKEY);
	MUST(ibv_destroy_qp(e.qp));
}

/* As mckey does. */
static void sends_survive_the_destruction_of_their_qp(void)
{
	struct peer sender = spawn(send_and_leave);
	struct end e = datagram_end();

	for (int i = 0; i < 10; i++)
		post_recv(&e, 7, 0, 200);
	tell(sender.fd, e.qp->qp_num);
	join(sender);
	for (int i = 0; i < 10; i++)
		expect_datagram(&e, 7, 100);
}

static const struct test_case cases[] = {
	CASE(undeliverable_datagrams_vanish),
	CASE(datagrams_wait_briefly_for_a_busy_receiver),
	CASE(high_bit_selects_the_senders_qkey),
	CASE(send_above_the_mtu_is_a_local_error),
	CASE(receive_needs_room_for_the_grh),
	CASE(ipv4_header_fills_the_end_of_the_grh),
	CASE(multicast_reaches_each_member_once),
	CASE(multicast_needs_a_group_and_a_ud_qp),
	CASE(sends_survive_the_destruction_of_their_qp),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
