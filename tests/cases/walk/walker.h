/* The active end: random requests, each also applied to a model of the target's memory. */
#ifndef WALK_WALKER_H
#define WALK_WALKER_H

#include "target.h"

/* A key, and what the model says that it allows. */
struct grant {
	uint32_t rkey, offset, length;
	int access;
};

struct link {
	int fd;
	struct end end;
	uint64_t remote_start;
	struct grant whole, part;
	uint32_t revoked_rkey;
	uint8_t model[AREA];
};

/* One request, and what must come of it. */
struct planned {
	struct ibv_send_wr wr;
	struct ibv_sge sges[4];
	uint8_t *data;
	uint32_t length;
	uint64_t digest;
};

static __thread unsigned short random_state[3];

/* With faults on, the NAK that explains a refusal can be lost. */
static bool packets_are_lost;

static inline uint32_t below(uint32_t bound)
{
	return nrand48(random_state) % bound;
}

static inline bool fetches(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static inline bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static inline bool consumes_receive(enum ibv_wr_opcode opcode)
{
	return is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline int right_for(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ :
	       fetches(opcode) ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_WRITE;
}

static inline void connect_link(struct link *l)
{
	renew(&l->end, below(2) ? RESET_QP : NEW_QP);
	tell(l->fd, CONNECT);
	tell(l->fd, l->end.qp->qp_num);
	tell(l->fd, below(RENEWALS));
	connect_end(&l->end, hear(l->fd));
	l->remote_start = hear(l->fd);
	l->whole = (struct grant){ hear(l->fd), 0, AREA, FULL_ACCESS };
}

static inline void change_grant(struct link *l)
{
	struct grant *part = &l->part;

	l->revoked_rkey = part->rkey;
	part->offset = 8 * below(AREA / 16);
	part->length = 8 + 8 * below(AREA / 16);
	part->access = IBV_ACCESS_LOCAL_WRITE | (below(16) & REMOTE_ACCESS);
	tell(l->fd, GRANT);
	tell(l->fd, part->offset);
	tell(l->fd, part->length);
	tell(l->fd, part->access);
	part->rkey = hear(l->fd);
}

/* Cuts the request's data into up to four SGEs. */
static inline void scatter(struct link *l, struct planned *p, int count)
{
	uint32_t done = 0;

	for (int i = 0; i < count; i++) {
		uint32_t piece = i == count - 1 ? p->length - done : below(p->length - done + 1);

		p->sges[i] = (struct ibv_sge){ (uintptr_t)p->data + done, piece, l->end.mr->lkey };
		done += piece;
	}
	p->wr.num_sge = count;
}

static inline void plan_atomic(struct planned *p, struct target target, uint64_t *word)
{
	p->digest = digest((uint8_t *)word, 8);
	p->wr.wr.atomic = (typeof(p->wr.wr.atomic)){ target.addr, *word + below(2), below(1000), target.rkey };
	if (p->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		*word += p->wr.wr.atomic.compare_add;
	else if (*word == p->wr.wr.atomic.compare_add)
		*word = p->wr.wr.atomic.swap;
}

static inline void plan(struct link *l, struct planned *p, unsigned index)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	enum ibv_wr_opcode opcode = opcodes[below(COUNT(opcodes))];
	bool is_atomic = right_for(opcode) == IBV_ACCESS_REMOTE_ATOMIC;
	struct grant *grant = below(2) && l->part.access & right_for(opcode) ? &l->part : &l->whole;
	uint32_t longest = (SLOT - 64) >> below(16);
	uint32_t length = is_atomic ? 8 : below((longest < grant->length ? longest : grant->length) + 1);
	uint32_t offset = (grant->offset + below(grant->length - length + 1)) & (is_atomic ? ~7u : ~0u);
	struct target target = { l->remote_start + offset, grant->rkey };

	*p = (struct planned){ request(index, opcode, p->sges, target), .length = length,
			       .data = l->end.buf + index * SLOT + below(64) };
	scatter(l, p, is_atomic ? 1 : 1 + below(4));
	fill(p->data, length, below(1 << 30));
	if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		p->wr.imm_data = below(1 << 30);
	if (!fetches(opcode) && length <= l->end.cap.max_inline_data && below(2))
		p->wr.send_flags |= IBV_SEND_INLINE;

	if (is_atomic)
		plan_atomic(p, target, (uint64_t *)(l->model + offset));
	else if (opcode == IBV_WR_RDMA_READ)
		p->digest = digest(l->model + offset, length);
	else if (is_send(opcode))
		p->digest = digest(p->data, length);
	else
		memcpy(l->model + offset, p->data, length);
}

static inline void check_outcome(struct link *l, struct planned *p)
{
	if (fetches(p->wr.opcode))
		CHECK(digest(p->data, p->length) == p->digest, "opcode %d fetched %u wrong bytes",
		      p->wr.opcode, p->length);
	if (!consumes_receive(p->wr.opcode))
		return;
	tell(l->fd, COLLECT);
	CHECK(hear(l->fd) == p->length, "opcode %d arrived with another length", p->wr.opcode);
	CHECK(hear(l->fd) == p->wr.imm_data, "opcode %d arrived with another immediate", p->wr.opcode);
	CHECK(hear(l->fd) == p->digest, "opcode %d delivered %u wrong bytes", p->wr.opcode, p->length);
}

static inline void run_batch(struct link *l)
{
	struct planned batch[BATCH] = { 0 };
	unsigned count = 1 + below(BATCH), receives = 0;
	bool read_is_open = false, as_list = below(2);

	for (unsigned i = 0; i < count; i++) {
		struct ibv_send_wr *wr = &batch[i].wr;

		plan(l, &batch[i], i);
		receives += consumes_receive(wr->opcode);
		/* Without a fence, a read may see what later requests write. */
		if (wr->opcode == IBV_WR_RDMA_READ) {
			read_is_open = true;
		} else if (read_is_open && !is_send(wr->opcode)) {
			wr->send_flags |= IBV_SEND_FENCE;
			read_is_open = false;
		}
		if (i < count - 1 && below(2))
			wr->send_flags &= ~IBV_SEND_SIGNALED;
		wr->next = as_list && i < count - 1 ? &batch[i + 1].wr : NULL;
	}
	/* The receives race the requests. */
	tell(l->fd, POST_RECEIVES);
	tell(l->fd, receives);
	for (unsigned i = 0; i < (as_list ? 1 : count); i++)
		post_wr(&l->end, &batch[i].wr);
	if (!below(16))
		MUST(ibv_resize_cq(l->end.send_cq, BATCH + below(500)));
	for (unsigned i = 0; i < count; i++)
		if (batch[i].wr.send_flags & IBV_SEND_SIGNALED)
			expect_status(l->end.send_cq, i, IBV_WC_SUCCESS);
	for (unsigned i = 0; i < count; i++)
		check_outcome(l, &batch[i]);
}

/* A write that must fail, and another behind it that must be flushed. Neither may land. */
static inline void break_connection(struct link *l)
{
	struct ibv_sge sge = sge_at(&l->end, 0, 8), good = sge;
	struct target start = { l->remote_start, l->whole.rkey }, target = start;
	enum ibv_wc_status expected = IBV_WC_REM_ACCESS_ERR, status;
	unsigned mistake = below(3);

	if (mistake == 0) {
		target.rkey = l->revoked_rkey;
	} else if (mistake == 1) {
		uint32_t past_the_end = l->part.access & IBV_ACCESS_REMOTE_WRITE ? l->part.length - 7 : 0;

		target = (struct target){ l->remote_start + l->part.offset + past_the_end, l->part.rkey };
	} else {
		sge.lkey ^= 1;
		expected = IBV_WC_LOC_PROT_ERR;
	}
	post(&l->end, 0, IBV_WR_RDMA_WRITE, sge, target);
	post(&l->end, 1, IBV_WR_RDMA_WRITE, good, start);
	status = completion(l->end.send_cq, 0).status;
	CHECK(status == expected || (packets_are_lost && status == IBV_WC_RETRY_EXC_ERR),
	      "mistake %u: %s", mistake, ibv_wc_status_str(status));
	expect_status(l->end.send_cq, 1, IBV_WC_WR_FLUSH_ERR);
	connect_link(l);
}

static inline void compare_memory(struct link *l)
{
	tell(l->fd, DIGEST);
	CHECK(hear(l->fd) == digest(l->model, AREA), "the target's memory differs from the model");
}

static inline void take_step(struct link *l)
{
	unsigned choice = below(100);

	if (choice < 85)
		run_batch(l);
	else if (choice < 90)
		change_grant(l);
	else if (choice < 93)
		connect_link(l);
	else if (choice < 96)
		break_connection(l);
	else
		compare_memory(l);
}

#endif
