/* Posting work requests. Part of harness.h. */

/* A remote address and its key. */
struct target {
	uint64_t addr;
	uint32_t rkey;
};

static const struct target NOWHERE __attribute__((unused));

static inline struct target target_at(const struct end *e, size_t offset)
{
	return (struct target){ (uintptr_t)e->buf + offset, e->mr->rkey };
}

static inline struct ibv_sge sge_at(const struct end *e, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)e->buf + offset, length, e->mr->lkey };
}

/* A signalled request with one SGE. Fetch-add adds 1. */
static inline struct ibv_send_wr request(uint64_t id, enum ibv_wr_opcode opcode, struct ibv_sge *sge,
					 struct target target)
{
	struct ibv_send_wr wr = {
		.wr_id = id, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.sg_list = sge, .num_sge = 1,
	};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = target.addr;
		wr.wr.atomic.rkey = target.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = target.addr;
		wr.wr.rdma.rkey = target.rkey;
	}
	return wr;
}

/* A failed post must return a positive errno and name the request at fault. */
static inline void expect_refusal(int err, const void *bad_wr, const void *at_fault)
{
	CHECK(err, "the request was accepted");
	CHECK(err > 0, "returned %d, not a positive errno", err);
	CHECK(bad_wr == at_fault, "returned %s, but bad_wr is %s", strerror(err),
	      bad_wr ? "another request" : "NULL");
}

static inline void post_wr(struct end *e, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	MUST(ibv_post_send(e->qp, wr, &bad));
}

static inline void post(struct end *e, uint64_t id, enum ibv_wr_opcode opcode, struct ibv_sge sge,
			struct target target)
{
	struct ibv_send_wr wr = request(id, opcode, &sge, target);

	post_wr(e, &wr);
}

/* Posts to the end's SRQ if it has one. */
static inline void post_recv(struct end *e, uint64_t id, size_t offset, uint32_t length)
{
	struct ibv_sge sge = sge_at(e, offset, length);
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;

	if (e->options.srq)
		MUST(ibv_post_srq_recv(e->options.srq, &wr, &bad));
	else
		MUST(ibv_post_recv(e->qp, &wr, &bad));
}

/* Sets the id and flags for the next builder; the request is signalled. */
static inline struct ibv_qp_ex *next_wr(struct end *e, uint64_t id, unsigned flags)
{
	e->qpx->wr_id = id;
	e->qpx->wr_flags = IBV_SEND_SIGNALED | flags;
	return e->qpx;
}

static inline void set_sge(struct end *e, size_t offset, uint32_t length)
{
	ibv_wr_set_sge(e->qpx, e->mr->lkey, (uintptr_t)e->buf + offset, length);
}

/* Builds count WRITEs of 8 bytes, and returns the result of ibv_wr_complete. */
static inline int write_batch(struct end *a, struct end *b, unsigned count)
{
	ibv_wr_start(a->qpx);
	for (unsigned i = 0; i < count; i++) {
		ibv_wr_rdma_write(next_wr(a, i, 0), b->mr->rkey, target_at(b, 8 * i).addr);
		set_sge(a, 8 * i, 8);
	}
	return ibv_wr_complete(a->qpx);
}
