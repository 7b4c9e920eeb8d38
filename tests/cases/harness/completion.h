/* Waiting for completions and checking them. Part of harness.h. */

static inline bool poll_for(struct ibv_cq *cq, struct ibv_wc *wc, double seconds)
{
	for (double start = now();;) {
		double waited = now() - start;
		int n = ibv_poll_cq(cq, 1, wc);

		CHECK(n == 0 || n == 1, "ibv_poll_cq returned %d", n);
		if (n || waited > seconds)
			return n;
		if (waited > 0.002)
			usleep(200);
		else
			sched_yield();
	}
}

/* The next completion, which must be that of request id. */
static inline struct ibv_wc completion(struct ibv_cq *cq, uint64_t id)
{
	struct ibv_wc wc;

	CHECK(poll_for(cq, &wc, patience()), "request %lu never completed", (unsigned long)id);
	CHECK(wc.wr_id == id, "request %lu completed (%s) where %lu was due",
	      (unsigned long)wc.wr_id, ibv_wc_status_str(wc.status), (unsigned long)id);
	return wc;
}

static inline struct ibv_wc expect_status(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = completion(cq, id);

	CHECK(wc.status == status, "request %lu: \"%s\", not \"%s\"", (unsigned long)id,
	      ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	return wc;
}

static inline struct ibv_wc expect_done(struct ibv_cq *cq, uint64_t id, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = expect_status(cq, id, IBV_WC_SUCCESS);

	CHECK(wc.opcode == opcode, "request %lu: opcode %d, not %d", (unsigned long)id,
	      wc.opcode, opcode);
	return wc;
}

/* Receive id must hold exactly length bytes of pattern seed, at offset. */
static inline struct ibv_wc expect_message(struct end *e, uint64_t id, size_t offset, uint32_t length,
					   unsigned seed)
{
	struct ibv_wc wc = expect_done(e->recv_cq, id, IBV_WC_RECV);

	CHECK(wc.byte_len == length, "received %u bytes, not %u", wc.byte_len, length);
	expect_data(e->buf + offset, length, seed);
	return wc;
}

static inline void expect_quiet(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	CHECK(!poll_for(cq, &wc, QUIET_MS / 1e3), "unexpected completion of request %lu (%s)",
	      (unsigned long)wc.wr_id, ibv_wc_status_str(wc.status));
}

/* One SEND from a must be the next thing that b receives. */
static inline void expect_working(struct end *a, struct end *b)
{
	fill(a->buf, 200, 999);
	memset(b->buf, 0, 256);
	post_recv(b, 999, 0, 256);
	post(a, 999, IBV_WR_SEND, sge_at(a, 0, 200), NOWHERE);
	expect_done(a->send_cq, 999, IBV_WC_SEND);
	expect_message(b, 999, 0, 200, 999);
}

/* Given the result of posting request id: did it succeed, or fail at once or by completion? */
static inline bool settles_well(struct end *e, uint64_t id, int err)
{
	const char *step = report->step, *space = *step ? " " : "";
	struct ibv_wc wc;

	CHECK(err >= 0, "returned %d, not a positive errno", err);
	if (err) {
		note("%s%srefused (%s)", step, space, strerror(err));
		expect_quiet(e->send_cq);
		return false;
	}
	wc = completion(e->send_cq, id);
	note("%s%scompleted (%s)", step, space, ibv_wc_status_str(wc.status));
	return wc.status == IBV_WC_SUCCESS;
}

/* Posts one doubtful request and says whether it succeeded. */
static inline bool attempt(struct end *e, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad = NULL;
	int err = ibv_post_send(e->qp, wr, &bad);

	if (err)
		expect_refusal(err, bad, wr);
	return settles_well(e, wr->wr_id, err);
}
