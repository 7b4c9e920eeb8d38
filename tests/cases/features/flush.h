/* FLUSH, which needs a libibverbs that has it, though not its headers. */
#include "scenario.h"

/* Newer than some installed headers. */
enum { ACCESS_FLUSH_GLOBAL = 1 << 8, WITH_FLUSH = 1 << 11 };
enum { GLOBAL = 1, PERSISTENT = 2 };
enum { RANGE, WHOLE_REGION };

/* Older headers lack ibv_wr_flush, whose slot follows that of the atomic write. */
static inline void flush(struct end *e, struct target target, size_t length, uint8_t type,
			 uint8_t level, enum ibv_wc_status status)
{
	void (*builder)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

	memcpy(&builder, &e->qpx->wr_atomic_write + 1, sizeof(builder));
	ibv_wr_start(e->qpx);
	builder(next_wr(e, 1, 0), target.rkey, target.addr, length, type, level);
	MUST(ibv_wr_complete(e->qpx));
	expect_status(e->send_cq, 1, status);
}
