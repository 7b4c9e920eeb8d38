/* Making, refusing and ending connections, and the channels that report it. */
#include "rdma_cm/cm.h"

#include <sys/epoll.h>

static struct rdma_cm_id *listener, *client;

static void prepare(enum rdma_port_space space)
{
	listener = listen_at(own_ip(), 0, space);
	client = routed_to(own_ip(), port_of(listener), space);
}

static struct rdma_conn_param with_data(uint8_t length)
{
	static uint8_t data[255];

	fill(data, length, length);
	return (struct rdma_conn_param){ .private_data = data, .private_data_len = length,
		.responder_resources = 2, .initiator_depth = 3, .retry_count = 6, .rnr_retry_count = 5 };
}

static void parameters_and_private_data_arrive(void)
{
	struct rdma_conn_param param = with_data(57);

	prepare(RDMA_PS_TCP);
	REFUSED(rdma_connect(with_qp(client, NULL), &param), EINVAL);
	param = with_data(56);
	CM(rdma_connect(client, &param));
	struct event event = EXPECT(listener->channel, CONNECT_REQUEST);
	struct rdma_cm_id *server = event.is.id;

	param = event.is.param.conn;
	expect_data(event.data, 56, 56);
	CHECK(event.is.listen_id == listener && param.qp_num == client->qp->qp_num &&
	      param.responder_resources == 3 && param.initiator_depth == 2 &&
	      param.retry_count == 6 && param.rnr_retry_count == 5, "the request's parameters changed");
	param = with_data(196);
	CM(rdma_accept(with_qp(server, NULL), &param));
	event = EXPECT(client->channel, ESTABLISHED);
	expect_data(event.data, 196, 196);
	EXPECT(listener->channel, ESTABLISHED);
	expect_delivery(server, client);
}

static void a_rejection_carries_private_data(void)
{
	prepare(RDMA_PS_TCP);
	CM(rdma_connect(with_qp(client, NULL), NULL));
	struct rdma_cm_id *server = EXPECT(listener->channel, CONNECT_REQUEST).is.id;

	REFUSED(rdma_reject(server, with_data(149).private_data, 149), EINVAL);
	CM(rdma_reject(server, with_data(148).private_data, 148));
	discard(server);
	struct event event = expect_event(client->channel, RDMA_CM_EVENT_REJECTED, CONSUMER_REJECT);

	expect_data(event.data, 148, 148);
}

static void a_listener_that_goes_rejects_what_it_never_read(void)
{
	prepare(RDMA_PS_TCP);
	struct rdma_event_channel *channel = listener->channel;
	uint16_t port = port_of(listener);

	CM(rdma_connect(with_qp(client, NULL), NULL));
	CHECK(readable(channel->fd, patience()), "no request came");
	discard(listener);
	CHECK(!readable(channel->fd, 0), "the request outlived its listener");
	expect_event(client->channel, RDMA_CM_EVENT_REJECTED, CONSUMER_REJECT);
	client = routed_to(own_ip(), port, RDMA_PS_TCP);
	CM(rdma_connect(with_qp(client, NULL), NULL));
	expect_event(client->channel, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
}

/* perftest's client asks for its second connection while the server is still listening anew. */
static void a_port_in_service_gets_a_moment_to_listen_again(void)
{
	prepare(RDMA_PS_TCP);
	uint16_t port = port_of(listener);
	struct rdma_cm_id *again = make_id(make_channel(), RDMA_PS_TCP);

	establish(client, listener);
	discard(listener);
	client = routed_to(own_ip(), port, RDMA_PS_TCP);
	CM(rdma_connect(with_qp(client, NULL), NULL));
	expect_event(client->channel, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
	CM(rdma_bind_addr(again, address(own_ip(), port)));
	CM(rdma_connect(with_qp(routed_to(own_ip(), port, RDMA_PS_TCP), NULL), NULL));
	CM(rdma_listen(again, 1));
	EXPECT(again->channel, CONNECT_REQUEST);
}

static void either_side_disconnects_and_time_wait_follows(void)
{
	for (int first = 0; first < 2; first++) {
		prepare(RDMA_PS_TCP);
		struct rdma_cm_id *ends[] = { client, establish(client, listener) };

		CM(rdma_disconnect(ends[first]));
		EXPECT(ends[!first]->channel, DISCONNECTED);
		CM(rdma_disconnect(ends[!first]));
		EXPECT(ends[first]->channel, DISCONNECTED);
		CM(rdma_disconnect(ends[first]));
		EXPECT(ends[0]->channel, TIMEWAIT_EXIT);
		EXPECT(ends[1]->channel, TIMEWAIT_EXIT);
	}
}

static void serve_one(int fd)
{
	listener = listen_at(own_ip(), 0, RDMA_PS_TCP);
	tell(fd, port_of(listener));
	CM(rdma_accept(with_qp(EXPECT(listener->channel, CONNECT_REQUEST).is.id, NULL), NULL));
	EXPECT(listener->channel, ESTABLISHED);
	tell(fd, 0);
	pause();
}

static void a_killed_process_disconnects_and_frees_its_port(void)
{
	struct peer server = spawn(serve_one);
	uint16_t port = hear(server.fd);

	client = routed_to(own_ip(), port, RDMA_PS_TCP);
	CM(rdma_connect(with_qp(client, NULL), NULL));
	EXPECT(client->channel, ESTABLISHED);
	hear(server.fd);
	kill(server.pid, SIGKILL);
	EXPECT(client->channel, DISCONNECTED);
	listener = listen_at(own_ip(), port, RDMA_PS_TCP);
	client = routed_to(own_ip(), port, RDMA_PS_TCP);
	expect_delivery(client, establish(client, listener));
}

/* The ID lends its QP to the caller, and from then on knows nothing of it. */
static struct ibv_qp *external_qp(struct rdma_cm_id *id)
{
	struct ibv_qp *qp = with_qp(id, NULL)->qp;

	id->qp = NULL;
	return qp;
}

static void bring_to_rts(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		CM(rdma_init_qp_attr(id, &attr, &mask));
		MUST(ibv_modify_qp(qp, &attr, mask));
	}
}

static void external_qps_and_notify(void)
{
	prepare(RDMA_PS_TCP);
	struct ibv_qp *near = external_qp(client);
	int mask;

	REFUSED(rdma_init_qp_attr(client, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, &mask), EINVAL);
	CM(rdma_connect(client, &(struct rdma_conn_param){ .qp_num = near->qp_num, .retry_count = 7 }));
	struct rdma_cm_id *server = EXPECT(listener->channel, CONNECT_REQUEST).is.id;
	struct ibv_qp *far = external_qp(server);

	bring_to_rts(server, far);
	CM(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = far->qp_num }));
	EXPECT(client->channel, CONNECT_RESPONSE);
	bring_to_rts(client, near);
	CHECK(!readable(server->channel->fd, QUIET_MS / 1e3), "established before the confirmation");
	CM(rdma_notify(server, IBV_EVENT_COMM_EST));
	EXPECT(server->channel, ESTABLISHED);
	CM(rdma_establish(client));
	REFUSED(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
	client->qp = near;
	server->qp = far;
	expect_delivery(client, server);
}

static void a_lookup_finds_a_ud_qp_or_says_why_not(void)
{
	struct rdma_conn_param param = with_data(180);

	prepare(RDMA_PS_UDP);
	CM(rdma_connect(client, &param));
	struct event event = EXPECT(listener->channel, CONNECT_REQUEST);
	struct rdma_cm_id *server = with_qp(event.is.id, NULL);

	expect_data(event.data, 180, 180);
	param = with_data(136);
	CM(rdma_accept(server, &param));
	event = EXPECT(client->channel, ESTABLISHED);
	expect_data(event.data, 136, 136);
	CHECK(event.is.param.ud.qp_num == server->qp->qp_num && event.is.param.ud.qkey == RDMA_UDP_QKEY,
	      "the wrong QP was found");
	MAKE(ibv_create_ah(client->pd, &event.is.param.ud.ah_attr));

	client = routed_to(own_ip(), port_of(listener), RDMA_PS_UDP);
	CM(rdma_connect(client, NULL));
	CM(rdma_reject(EXPECT(listener->channel, CONNECT_REQUEST).is.id, NULL, 0));
	expect_event(client->channel, RDMA_CM_EVENT_UNREACHABLE, 2);
	client = routed_to(own_ip(), 9, RDMA_PS_UDP);
	CM(rdma_connect(client, NULL));
	expect_event(client->channel, RDMA_CM_EVENT_UNREACHABLE, 1);
}

static void a_channel_polls_and_need_not_block(void)
{
	struct rdma_event_channel *channel = make_channel();
	struct rdma_cm_id *ids[] = { make_id(channel, RDMA_PS_TCP), make_id(channel, RDMA_PS_TCP) };
	struct epoll_event ready = { .events = EPOLLIN };
	struct rdma_cm_event *event;
	int poller = epoll_create1(0);

	CM(epoll_ctl(poller, EPOLL_CTL_ADD, channel->fd, &ready));
	CM(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	REFUSED(rdma_get_cm_event(channel, &event), EAGAIN);
	for (int i = 0; i < 2; i++)
		CM(rdma_resolve_addr(ids[i], NULL, address(own_ip(), 7), 2000));
	discard(ids[0]);
	CHECK(epoll_wait(poller, &ready, 1, 5000) == 1, "epoll missed the event");
	CHECK(EXPECT(channel, ADDR_RESOLVED).is.id == ids[1], "an event outlived its ID");
	CHECK(epoll_wait(poller, &ready, 1, 0) == 0, "an empty channel is readable");
	REFUSED(rdma_get_cm_event(channel, &event), EAGAIN);
}

static void migrating_moves_unread_events(void)
{
	struct rdma_event_channel *new = make_channel();

	prepare(RDMA_PS_TCP);
	struct rdma_event_channel *old = listener->channel;

	CM(rdma_connect(with_qp(client, NULL), NULL));
	CHECK(readable(old->fd, patience()), "no request came");
	CM(rdma_migrate_id(listener, new));
	CHECK(!readable(old->fd, 0), "the request stayed behind");
	rdma_destroy_event_channel(old);
	CM(rdma_accept(with_qp(EXPECT(new, CONNECT_REQUEST).is.id, NULL), NULL));
	EXPECT(client->channel, ESTABLISHED);
	EXPECT(new, ESTABLISHED);
	rdma_destroy_event_channel(new);
	EXPECT(client->channel, DISCONNECTED);
}

static const struct test_case cases[] = {
	CASE(parameters_and_private_data_arrive),
	CASE(a_rejection_carries_private_data),
	CASE(a_listener_that_goes_rejects_what_it_never_read),
	CASE(a_port_in_service_gets_a_moment_to_listen_again),
	CASE(either_side_disconnects_and_time_wait_follows),
	CASE(a_killed_process_disconnects_and_frees_its_port),
	CASE(external_qps_and_notify),
	CASE(a_lookup_finds_a_ud_qp_or_says_why_not),
	CASE(a_channel_polls_and_need_not_block),
	CASE(migrating_moves_unread_events),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
