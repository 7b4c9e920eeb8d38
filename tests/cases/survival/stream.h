/* Endless checked traffic in both directions between two processes. */
#ifndef STREAM_H
#define STREAM_H

#include "scenario.h"

/* The parts of each end's buffer. The peer writes to the start. */
enum {
	BULK = 192 << 10, MESSAGE = 2048, RECEIVES = 4,
	OUTGOING = BULK, READ_BACK = 2 * BULK, INCOMING = 3 * BULK,
	SPARE = 4 * BULK, SPARE_BYTES = 1 << 20,
};

struct stream {
	struct end end;
	struct target theirs;
	uint64_t rounds, received;
	enum ibv_wc_status failure;
	bool may_be_garbled;
};

static inline uint32_t bulk_of(uint64_t round)
{
	return round % 4 ? MESSAGE + round % 1000 : BULK;
}

/* A round writes, reads the same back, and sends. */
static inline void start_round(struct stream *s)
{
	uint32_t length = bulk_of(s->rounds);

	fill(s->end.buf + OUTGOING, length, s->rounds);
	post(&s->end, 0, IBV_WR_RDMA_WRITE, sge_at(&s->end, OUTGOING, length), s->theirs);
	post(&s->end, 1, IBV_WR_RDMA_READ, sge_at(&s->end, READ_BACK, length), s->theirs);
	post(&s->end, 2, IBV_WR_SEND, sge_at(&s->end, OUTGOING, MESSAGE), NOWHERE);
}

/* Both processes call this. The timeout is 4 ms, so that a dead peer is soon noticed. */
static inline struct stream open_stream(int fd)
{
	struct stream s = { make_end((struct options){ .bytes = SPARE + SPARE_BYTES, .timeout = 10 }) };

	s.theirs = connect_across(&s.end, fd);
	for (int i = 0; i < RECEIVES; i++)
		post_recv(&s.end, i, INCOMING + i * MESSAGE, MESSAGE);
	start_round(&s);
	return s;
}

static inline bool next_success(struct stream *s, struct ibv_cq *cq, struct ibv_wc *wc)
{
	if (s->failure || ibv_poll_cq(cq, 1, wc) != 1)
		return false;
	s->failure = wc->status;
	return !s->failure;
}

/* Handles what has completed. Returns false once the connection has failed. */
static inline bool pump(struct stream *s)
{
	struct ibv_wc wc;

	if (next_success(s, s->end.recv_cq, &wc)) {
		if (!s->may_be_garbled)
			expect_data(s->end.buf + INCOMING + wc.wr_id * MESSAGE, MESSAGE, s->received++);
		post_recv(&s->end, wc.wr_id, INCOMING + wc.wr_id * MESSAGE, MESSAGE);
	}
	if (next_success(s, s->end.send_cq, &wc) && wc.wr_id == 2) {
		if (!s->may_be_garbled)
			expect_data(s->end.buf + READ_BACK, bulk_of(s->rounds), s->rounds);
		s->rounds++;
		start_round(s);
	}
	return !s->failure;
}

static inline void expect_rounds(struct stream *s, uint64_t count)
{
	for (uint64_t goal = s->rounds + count; s->rounds < goal;) {
		uint64_t round = s->rounds;

		for (double deadline = now() + patience(); s->rounds == round;) {
			CHECK(pump(s), "the connection failed: %s", ibv_wc_status_str(s->failure));
			CHECK(now() < deadline, "round %lu is stuck", round);
		}
	}
}

static inline void expect_failure(struct stream *s)
{
	for (double deadline = now() + patience(); pump(s);)
		CHECK(now() < deadline, "the connection neither works nor fails");
}

/* The body of a peer that serves one stream until it fails. */
static inline void stream_peer(int fd)
{
	struct stream s = open_stream(fd);

	while (pump(&s))
		;
}

#endif
