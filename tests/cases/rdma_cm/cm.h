/* What the rdma_cm cases share. CM_ADDRESS is the address to use (default 127.0.0.1). */
#include "harness.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

/* For calls that return -1 and set errno. */
#define CM(call) succeeded((call) ? errno : 0, #call, false)
#define REFUSED(call, expected) \
	CHECK((errno = 0, call) == -1 && errno == (expected), "%s: %s, not %s", #call, \
	      strerror(errno), strerror(expected))

enum { NO_LISTENER = 8, CONSUMER_REJECT = 28 };

/* The result is good until the second call after this one. */
static inline struct sockaddr *address(const char *ip, uint16_t port)
{
	static struct sockaddr_storage results[2];
	static int turn;
	struct addrinfo *found, hints = { .ai_flags = AI_NUMERICHOST };
	char service[8];

	snprintf(service, sizeof(service), "%u", port);
	CHECK(!getaddrinfo(ip, service, &hints, &found), "%s is not an address", ip);
	memcpy(&results[turn ^= 1], found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return (struct sockaddr *)&results[turn];
}

static inline const char *own_ip(void)
{
	return getenv("CM_ADDRESS") ?: "127.0.0.1";
}

static inline uint16_t port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

static inline struct rdma_event_channel *make_channel(void)
{
	return MAKE(rdma_create_event_channel());
}

static inline struct rdma_cm_id *make_id(struct rdma_event_channel *channel,
					 enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	CM(rdma_create_id(channel, &id, NULL, space));
	return id;
}

/* A copy of an event that has been acknowledged. */
struct event {
	struct rdma_cm_event is;
	uint8_t data[256];
};

/* The next event, whatever it is. TIMEWAIT_EXIT is passed over unless it is wanted. */
static inline struct event next_event(struct rdma_event_channel *channel,
				      enum rdma_cm_event_type wanted)
{
	struct event copy = { 0 };

	do {
		struct rdma_cm_event *event;

		CHECK(readable(channel->fd, 5 * patience()), "no %s", rdma_event_str(wanted));
		CM(rdma_get_cm_event(channel, &event));
		copy.is = *event;
		if (event->param.conn.private_data_len)
			memcpy(copy.data, event->param.conn.private_data,
			       event->param.conn.private_data_len);
		rdma_ack_cm_event(event);
	} while (copy.is.event == RDMA_CM_EVENT_TIMEWAIT_EXIT && copy.is.event != wanted);
	return copy;
}

static inline struct event expect_event(struct rdma_event_channel *channel,
					enum rdma_cm_event_type type, int status)
{
	struct event event = next_event(channel, type);

	CHECK(event.is.event == type && event.is.status == status, "%s (%d), not %s (%d)",
	      rdma_event_str(event.is.event), event.is.status, rdma_event_str(type), status);
	return event;
}

#define EXPECT(channel, type) expect_event(channel, RDMA_CM_EVENT_##type, 0)

static inline struct rdma_cm_id *listen_at(const char *ip, uint16_t port, enum rdma_port_space space)
{
	struct rdma_cm_id *id = make_id(make_channel(), space);

	CM(rdma_bind_addr(id, address(ip, port)));
	CM(rdma_listen(id, 1));
	return id;
}

static inline struct rdma_cm_id *resolve(struct rdma_cm_id *id, const char *ip, uint16_t port)
{
	CM(rdma_resolve_addr(id, NULL, address(ip, port), 2000));
	EXPECT(id->channel, ADDR_RESOLVED);
	CM(rdma_resolve_route(id, 2000));
	EXPECT(id->channel, ROUTE_RESOLVED);
	return id;
}

static inline struct rdma_cm_id *routed_to(const char *ip, uint16_t port, enum rdma_port_space space)
{
	return resolve(make_id(make_channel(), space), ip, port);
}

/* Without a CQ, the library makes two, each with a channel. */
static inline struct rdma_cm_id *with_qp(struct rdma_cm_id *id, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1, 64 },
		.qp_type = id->qp_type, .sq_sig_all = 1,
	};

	CM(rdma_create_qp(id, NULL, &attr));
	return id;
}

static inline void discard(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	CM(rdma_destroy_id(id));
}

/* Connects a routed ID to a listener of this process, and returns the accepted ID. */
static inline struct rdma_cm_id *establish(struct rdma_cm_id *client, struct rdma_cm_id *listener)
{
	struct rdma_cm_id *server;

	CM(rdma_connect(with_qp(client, NULL), NULL));
	server = EXPECT(listener->channel, CONNECT_REQUEST).is.id;
	CM(rdma_accept(with_qp(server, NULL), NULL));
	EXPECT(client->channel, ESTABLISHED);
	EXPECT(listener->channel, ESTABLISHED);
	return server;
}

static inline void expect_delivery(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	uint8_t sent[64], got[64] = { 0 };
	struct ibv_mr *mr = MAKE(rdma_reg_msgs(to, got, sizeof(got)));

	fill(sent, sizeof(sent), from->qp->qp_num);
	CM(rdma_post_recv(to, (void *)1, got, sizeof(got), mr));
	CM(rdma_post_send(from, (void *)2, sent, sizeof(sent), NULL, IBV_SEND_INLINE));
	expect_done(to->qp->recv_cq, 1, IBV_WC_RECV);
	expect_done(from->qp->send_cq, 2, IBV_WC_SEND);
	expect_data(got, sizeof(got), from->qp->qp_num);
	MUST(ibv_dereg_mr(mr));
}
