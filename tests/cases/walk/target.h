/* The passive end of a walker's connection: a thread that follows orders from a socket. */
#ifndef WALK_TARGET_H
#define WALK_TARGET_H

#include "scenario.h"

/* The buffer is an area for one-sided requests, followed by a slot for each receive. */
enum { AREA = 256 << 10, SLOT = 80 << 10, BATCH = 12, BUFFER = AREA + BATCH * SLOT };

enum order {
	CONNECT,      /* QP number, enum renewal -> QP number, address, rkey */
	GRANT,        /* offset, length, access -> rkey of a region that replaces the last such */
	POST_RECEIVES, /* count */
	COLLECT,      /* -> length, immediate and digest of the next receive */
	DIGEST,       /* -> digest of the area */
	FINISH,
};

enum renewal { RESET_QP, NEW_QP, NEW_QP_WITH_SRQ, RENEWALS };

static inline uint64_t digest(const uint8_t *data, size_t length)
{
	uint64_t sum = length;

	for (size_t i = 0; i < length; i++)
		sum = sum * 33 + data[i];
	return sum;
}

/* Brings the end's QP back to RESET with empty queues, keeping the buffer. */
static inline void renew(struct end *e, enum renewal how)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .send_cq = e->send_cq,
					 .recv_cq = e->recv_cq, .cap = e->cap };
	struct ibv_wc stale;

	if (how == RESET_QP) {
		MUST(set_state(e->qp, IBV_QPS_RESET));
	} else {
		MUST(ibv_destroy_qp(e->qp));
		if (e->options.srq)
			MUST(ibv_destroy_srq(e->options.srq));
		attr.srq = e->options.srq = how == NEW_QP_WITH_SRQ ? make_srq(NULL) : NULL;
		e->qp = MAKE(ibv_create_qp(dev.pd, &attr));
	}
	CHECK(!ibv_poll_cq(e->send_cq, 1, &stale) && !ibv_poll_cq(e->recv_cq, 1, &stale),
	      "a stray completion of request %lu (%s)", stale.wr_id, ibv_wc_status_str(stale.status));
}

/* The timeout, 17 ms, is short enough for runs with faults. */
static inline struct end walk_end(void)
{
	return make_end((struct options){ .bytes = BUFFER, .timeout = 12 });
}

static inline void connect_target(struct end *e, int fd)
{
	uint32_t qpn = hear(fd);

	renew(e, hear(fd));
	connect_end(e, qpn);
	MUST(ibv_modify_qp(e->qp, &(struct ibv_qp_attr){ .min_rnr_timer = 8 }, IBV_QP_MIN_RNR_TIMER));
	tell(fd, e->qp->qp_num);
	tell(fd, (uintptr_t)e->buf);
	tell(fd, e->mr->rkey);
}

static inline void *serve_walker(void *socket)
{
	int fd = (intptr_t)socket;
	struct end e = walk_end();
	struct ibv_mr *granted = NULL;
	uint64_t posted = 0, collected = 0;

	for (enum order order; (order = hear(fd)) != FINISH;) {
		if (order == CONNECT) {
			connect_target(&e, fd);
		} else if (order == GRANT) {
			uint64_t offset = hear(fd), length = hear(fd), access = hear(fd);

			if (granted)
				MUST(ibv_dereg_mr(granted));
			granted = MAKE(ibv_reg_mr(dev.pd, e.buf + offset, length, access));
			tell(fd, granted->rkey);
		} else if (order == POST_RECEIVES) {
			for (uint64_t goal = posted + hear(fd); posted < goal; posted++)
				post_recv(&e, posted, AREA + posted % BATCH * SLOT, SLOT);
		} else if (order == COLLECT) {
			uint8_t *slot = e.buf + AREA + collected % BATCH * SLOT;
			struct ibv_wc wc = expect_status(e.recv_cq, collected++, IBV_WC_SUCCESS);

			tell(fd, wc.byte_len);
			tell(fd, wc.wc_flags & IBV_WC_WITH_IMM ? wc.imm_data : 0);
			tell(fd, wc.opcode == IBV_WC_RECV ? digest(slot, wc.byte_len) : 0);
		} else {
			tell(fd, digest(e.buf, AREA));
		}
	}
	return NULL;
}

#endif
