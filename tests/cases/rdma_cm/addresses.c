/* Binding, resolving and options. Needs a host at 10.77.0.1, and no --netdev. */
#include "rdma_cm/cm.h"

static struct rdma_cm_id *id_with(int option)
{
	struct rdma_cm_id *id = make_id(make_channel(), RDMA_PS_TCP);

	CM(rdma_set_option(id, RDMA_OPTION_ID, option, &(int){ 1 }, sizeof(int)));
	return id;
}

static void a_port_is_busy_until_its_id_goes(void)
{
	struct rdma_cm_id *first = listen_at("0.0.0.0", 0, RDMA_PS_TCP);
	struct rdma_cm_id *second = make_id(first->channel, RDMA_PS_TCP);
	uint16_t port = port_of(first);

	CHECK(port && !first->verbs, "a wildcard listener has port %u and a device", port);
	REFUSED(rdma_bind_addr(second, address("127.0.0.1", port)), EADDRINUSE);
	REFUSED(rdma_bind_addr(second, address("::", port)), EADDRINUSE);
	listen_at("0.0.0.0", port, RDMA_PS_UDP);
	CM(rdma_bind_addr(id_with(RDMA_OPTION_ID_AFONLY), address("::", port)));
	discard(first);
	CM(rdma_bind_addr(second, address("127.0.0.1", port)));
	CHECK(second->verbs && second->port_num == 1, "binding to an address gave no device");
	REFUSED(rdma_bind_addr(second, address("127.0.0.1", 0)), EINVAL);
}

static void reuseaddr_shares_a_port_but_not_with_a_listener(void)
{
	struct rdma_cm_id *first = id_with(RDMA_OPTION_ID_REUSEADDR);
	struct rdma_cm_id *second = id_with(RDMA_OPTION_ID_REUSEADDR);

	CM(rdma_bind_addr(first, address("10.77.0.1", 0)));
	CM(rdma_bind_addr(second, address("10.77.0.1", port_of(first))));
	REFUSED(rdma_listen(first, 1), EADDRINUSE);
	discard(second);
	CM(rdma_listen(first, 1));
	second = id_with(RDMA_OPTION_ID_REUSEADDR);
	REFUSED(rdma_bind_addr(second, address("10.77.0.1", port_of(first))), EADDRINUSE);
}

static void another_host_is_refused_at_once(void)
{
	struct rdma_cm_id *id = make_id(make_channel(), RDMA_PS_TCP);

	REFUSED(rdma_bind_addr(id, address("10.77.0.2", 0)), EADDRNOTAVAIL);
	REFUSED(rdma_resolve_addr(id, NULL, address("10.77.0.2", 7), 2000), ENETUNREACH);
	REFUSED(rdma_resolve_addr(id, NULL, address("fd77::2", 7), 2000), ENETUNREACH);
	resolve(id, "10.77.0.1", 7);
}

static void a_wildcard_takes_every_address_of_the_host(void)
{
	static const char *const ips[] = { "127.0.0.1", "127.1.2.3", "10.77.0.1", "::1" };
	struct rdma_cm_id *listener = listen_at("::", 0, RDMA_PS_TCP);

	for (size_t i = 0; i < COUNT(ips); i++) {
		STEP("%s", ips[i]);
		struct rdma_cm_id *client = routed_to(ips[i], port_of(listener), RDMA_PS_TCP);
		struct rdma_cm_id *server = establish(client, listener);
		size_t size = sizeof(struct sockaddr_in6);

		CHECK(!memcmp(rdma_get_local_addr(server), rdma_get_peer_addr(client), size) &&
		      !memcmp(rdma_get_peer_addr(server), rdma_get_local_addr(client), size),
		      "the two ends disagree on their addresses");
		expect_delivery(client, server);
		expect_delivery(server, client);
	}
}

static void a_bound_listener_takes_its_address_alone(void)
{
	struct rdma_cm_id *listener = listen_at("10.77.0.1", 0, RDMA_PS_TCP);
	struct rdma_cm_id *client = routed_to("127.0.0.1", port_of(listener), RDMA_PS_TCP);

	CM(rdma_connect(with_qp(client, NULL), NULL));
	expect_event(client->channel, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
}

static void options_reach_both_qps(void)
{
	struct rdma_cm_id *listener = listen_at(own_ip(), 0, RDMA_PS_TCP);
	struct rdma_cm_id *ends[2] = { make_id(make_channel(), RDMA_PS_TCP) };

	CM(rdma_set_option(ends[0], RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 96 }, 1));
	CM(rdma_set_option(ends[0], RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ 9 }, 1));
	REFUSED(rdma_set_option(ends[0], RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(int){ 1 }, 4), EINVAL);
	REFUSED(rdma_set_option(ends[0], RDMA_OPTION_ID, 99, &(int){ 1 }, 4), ENOSYS);
	ends[1] = establish(resolve(ends[0], own_ip(), port_of(listener)), listener);
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_init_attr init;
		struct ibv_qp_attr attr;

		MUST(ibv_query_qp(ends[i]->qp, &attr, IBV_QP_AV | IBV_QP_TIMEOUT, &init));
		CHECK(attr.ah_attr.grh.traffic_class == 96 && attr.timeout == 9,
		      "class %u and timeout %u", attr.ah_attr.grh.traffic_class, attr.timeout);
	}
}

static void a_group_has_the_gid_that_linux_gives_it(void)
{
	static const char *const groups[][3] = {
		{ "10.77.0.1", "239.1.2.3", "::ffff:239.1.2.3" },
		{ "::1", "ff0e::1:2", "ff0e::1:2" },
	};

	for (size_t i = 0; i < COUNT(groups); i++) {
		struct rdma_cm_id *id = make_id(make_channel(), RDMA_PS_UDP);
		char gid[INET6_ADDRSTRLEN];

		CM(rdma_bind_addr(id, address(groups[i][0], 0)));
		REFUSED(rdma_join_multicast(id, address(groups[i][0], 0), NULL), EINVAL);
		CM(rdma_join_multicast(with_qp(id, NULL), address(groups[i][1], 0), NULL));
		struct rdma_ud_param ud = EXPECT(id->channel, MULTICAST_JOIN).is.param.ud;

		inet_ntop(AF_INET6, &ud.ah_attr.grh.dgid, gid, sizeof(gid));
		CHECK(!strcmp(gid, groups[i][2]) && ud.qp_num == 0xffffff && ud.qkey == RDMA_UDP_QKEY,
		      "GID %s, QP %#x, Q_Key %#x", gid, ud.qp_num, ud.qkey);
		CM(rdma_leave_multicast(id, address(groups[i][1], 0)));
		discard(id);
	}
}

static const struct test_case cases[] = {
	CASE(a_port_is_busy_until_its_id_goes),
	CASE(reuseaddr_shares_a_port_but_not_with_a_listener),
	CASE(another_host_is_refused_at_once),
	CASE(a_wildcard_takes_every_address_of_the_host),
	CASE(a_bound_listener_takes_its_address_alone),
	CASE(options_reach_both_qps),
	CASE(a_group_has_the_gid_that_linux_gives_it),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
