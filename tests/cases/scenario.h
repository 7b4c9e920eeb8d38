/* Steps that the cases for the built-in device have in common. */
#ifndef SCENARIO_H
#define SCENARIO_H

#include "harness.h"

#include <dirent.h>

/* For calls that return an errno, and an object. */
#define FAILS_WITH(expected, call) failed_with(expected, call, #call)
#define REFUSED_WITH(expected, call) failed_with(expected, (errno = 0, call) ? 0 : errno, #call)

static inline void failed_with(int expected, int err, const char *call)
{
	CHECK(err == expected, "%.120s: \"%s\", not errno %d", call, strerror(err), expected);
}

/* Waits for an event about one object, passing over any others. */
static inline void expect_event(enum ibv_event_type type, void *object)
{
	struct ibv_async_event event;

	do {
		CHECK(readable(dev.context->async_fd, patience()), "no event \"%s\"",
		      ibv_event_type_str(type));
		CHECK(!ibv_get_async_event(dev.context, &event), "ibv_get_async_event failed");
		ibv_ack_async_event(&event);
	} while (event.event_type != type || event.element.qp != object);
}

static inline void expect_no_event(enum ibv_event_type type, void *object)
{
	CHECK(!count_events(type, object, QUIET_MS / 1e3), "stray event \"%s\"",
	      ibv_event_type_str(type));
}

static inline void expect_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	for (double deadline = now() + patience(); query_state(qp).qp_state != state; usleep(500))
		CHECK(now() < deadline, "the QP is in state %d, not %d", query_state(qp).qp_state, state);
}

static inline struct ibv_device_attr_ex device_attr_ex(void)
{
	struct ibv_device_attr_ex attr;

	open_device();
	MUST(ibv_query_device_ex(dev.context, NULL, &attr));
	return attr;
}

static inline struct ibv_mr *new_region(size_t length, int access)
{
	open_device();
	return MAKE(ibv_reg_mr(dev.pd, map_pages(length, MAP_PRIVATE), length, access));
}

static inline struct target start_of(struct ibv_mr *mr)
{
	return (struct target){ (uintptr_t)mr->addr, mr->rkey };
}

static inline void post_recv_sge(struct end *e, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;

	MUST(ibv_post_recv(e->qp, &wr, &bad));
}

/* Posts one request, which must end with this status. */
static inline void perform(struct end *e, enum ibv_wr_opcode opcode, struct ibv_sge sge,
			   struct target target, enum ibv_wc_status status)
{
	post(e, 500 + opcode, opcode, sge, target);
	expect_status(e->send_cq, 500 + opcode, status);
}

/* The same for 8 bytes, on a connection of its own. */
static inline void expect_access(enum ibv_wr_opcode opcode, struct target target, bool allowed)
{
	PAIR(a, b);

	fill(a.buf, 8, 8);
	perform(&a, opcode, sge_at(&a, 0, 8), target, allowed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
}

/* Moves data in and out of a region whose first byte is called address. Leaves pattern 2. */
static inline void exercise(struct ibv_mr *mr, uint64_t address, uint32_t length)
{
	PAIR(a, b, .bytes = 2 * length);
	struct ibv_sge all = { address, length, mr->lkey };
	struct target remote = { address, mr->rkey };

	fill(a.buf, length, 1);
	perform(&a, IBV_WR_RDMA_WRITE, sge_at(&a, 0, length), remote, IBV_WC_SUCCESS);
	post_recv(&b, 1, 0, length);
	perform(&a, IBV_WR_SEND, all, NOWHERE, IBV_WC_SUCCESS);
	expect_message(&b, 1, 0, length, 1);

	fill(a.buf, length, 2);
	post_recv_sge(&b, 2, all);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, length), NOWHERE, IBV_WC_SUCCESS);
	expect_done(b.recv_cq, 2, IBV_WC_RECV);
	perform(&a, IBV_WR_RDMA_READ, sge_at(&a, length, length), remote, IBV_WC_SUCCESS);
	expect_data(a.buf + length, length, 2);
}

/* Posts request 1. */
static inline int atomic_write(struct end *e, struct target target, uint64_t value)
{
	ibv_wr_start(e->qpx);
	ibv_wr_atomic_write(next_wr(e, 1, 0), target.rkey, target.addr, &value);
	return ibv_wr_complete(e->qpx);
}

static inline void reconnect(struct end *a, struct end *b)
{
	MUST(set_state(a->qp, IBV_QPS_RESET));
	MUST(set_state(b->qp, IBV_QPS_RESET));
	connect_ends(a, b);
}

static inline void destroy_end(struct end *e)
{
	MUST(ibv_destroy_qp(e->qp));
	MUST(ibv_destroy_cq(e->send_cq));
	MUST(ibv_destroy_cq(e->recv_cq));
	munmap(e->buf, e->mr->length);
	MUST(ibv_dereg_mr(e->mr));
}

/* ---- Datagrams ---- */

static inline struct end datagram_end(void)
{
	struct end e = make_end((struct options){ .type = IBV_QPT_UD });

	connect_end(&e, 0);
	return e;
}

static inline struct ibv_ah *own_ah(struct ibv_pd *pd)
{
	struct ibv_ah_attr address = own_address();

	return MAKE(ibv_create_ah(pd, &address));
}

/* Sends length bytes of the pattern id. */
static inline void post_datagram(struct end *e, uint64_t id, uint32_t length, struct ibv_ah *ah,
				 uint32_t qpn, uint32_t qkey)
{
	struct ibv_sge sge = sge_at(e, 0, length);
	struct ibv_send_wr wr = request(id, IBV_WR_SEND, &sge, NOWHERE);

	fill(e->buf, length, id);
	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = qpn;
	wr.wr.ud.remote_qkey = qkey;
	post_wr(e, &wr);
}

static inline void send_datagram(struct end *e, uint64_t id, uint32_t length, struct ibv_ah *ah,
				 uint32_t qpn, uint32_t qkey)
{
	post_datagram(e, id, length, ah, qpn, qkey);
	expect_done(e->send_cq, id, IBV_WC_SEND);
}

/* Receive id, posted at offset 0, must hold length bytes of the pattern id after the GRH. */
static inline struct ibv_wc expect_datagram(struct end *e, uint64_t id, uint32_t length)
{
	struct ibv_wc wc = expect_done(e->recv_cq, id, IBV_WC_RECV);

	CHECK(wc.byte_len == GRH_BYTES + length, "a datagram of %u bytes", wc.byte_len);
	CHECK(wc.wc_flags & IBV_WC_GRH, "a datagram without IBV_WC_GRH");
	expect_data(e->buf + GRH_BYTES, length, id);
	return wc;
}

/* ---- Processes ---- */

/* spawn() at any time: the child forgets the device, and so opens it afresh. */
static inline struct peer spawn_afresh(void (*body)(int fd))
{
	typeof(dev) ours = dev;
	struct peer peer;

	memset(&dev, 0, sizeof(dev));
	peer = spawn(body);
	dev = ours;
	return peer;
}

static inline int kill_and_reap(struct peer peer)
{
	int status;

	kill(peer.pid, SIGKILL);
	waitpid(peer.pid, &status, 0);
	close(peer.fd);
	return status;
}

/* What this process holds, to show that nothing leaks. */
struct footprint {
	long descriptors, mappings, resident_kib;
};

static inline struct footprint footprint(void)
{
	struct footprint held = { 0 };
	DIR *descriptors = MAKE(opendir("/proc/self/fd"));
	FILE *maps = MAKE(fopen("/proc/self/maps", "r"));
	FILE *statm = MAKE(fopen("/proc/self/statm", "r"));

	while (readdir(descriptors))
		held.descriptors++;
	for (int c; (c = getc(maps)) != EOF;)
		held.mappings += c == '\n';
	CHECK(fscanf(statm, "%*d %ld", &held.resident_kib) == 1, "cannot read statm");
	held.resident_kib *= getpagesize() / 1024;
	closedir(descriptors);
	fclose(maps);
	fclose(statm);
	return held;
}

/* Waits for clean-up in the background to bring the process back to about what it held before. */
static inline void expect_no_leak(struct footprint before)
{
	for (double deadline = now() + patience();; usleep(10000)) {
		struct footprint after = footprint();

		if (after.descriptors <= before.descriptors + 4 && after.mappings <= before.mappings + 16 &&
		    after.resident_kib <= before.resident_kib + 32 * 1024)
			return;
		CHECK(now() < deadline, "leaked %ld descriptors, %ld mappings and %ld KiB",
		      after.descriptors - before.descriptors, after.mappings - before.mappings,
		      after.resident_kib - before.resident_kib);
	}
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	MUST(pthread_create(&thread, NULL, body, argument));
	return thread;
}

#endif
