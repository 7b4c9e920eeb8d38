/* Making and connecting QPs. Part of harness.h. */

/* Zero means the default. */
struct options {
	enum ibv_qp_type type;  /* RC */
	unsigned depth;         /* 16 */
	size_t bytes;           /* 64 KiB of buffer */
	uint64_t send_ops;      /* none: plain ibv_create_qp */
	enum ibv_mtu mtu;       /* the port's active MTU */
	uint8_t timeout;        /* 17, about half a second */
	uint8_t retry_cnt;      /* 7 */
	struct ibv_srq *srq;
	struct ibv_cq *send_cq, *recv_cq; /* new ones */
};

/* One end of a connection, with a zeroed, registered buffer. */
struct end {
	struct options options;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
	struct ibv_qp_cap cap;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_mr *mr;
	uint8_t *buf;
};

/* Creates an end in RESET. */
static inline struct end make_end(struct options o)
{
	unsigned depth = o.depth ?: 16;
	size_t bytes = o.bytes ?: 65536;
	struct end e = { .options = o };

	open_device();
	e.buf = map_pages(bytes, MAP_PRIVATE);
	e.mr = MAKE(ibv_reg_mr(dev.pd, e.buf, bytes, FULL_ACCESS | IBV_ACCESS_MW_BIND));
	e.send_cq = o.send_cq ?: make_cq(4 * depth + 256);
	e.recv_cq = o.recv_cq ?: make_cq(4 * depth + 256);

	struct ibv_qp_init_attr plain = {
		.qp_type = o.type ?: IBV_QPT_RC,
		.send_cq = e.send_cq, .recv_cq = e.recv_cq, .srq = o.srq,
		.cap = { .max_send_wr = depth, .max_recv_wr = depth,
			 .max_send_sge = 4, .max_recv_sge = 4, .max_inline_data = 64 },
	};
	struct ibv_qp_init_attr_ex extended = {
		.qp_type = plain.qp_type, .cap = plain.cap,
		.send_cq = e.send_cq, .recv_cq = e.recv_cq, .srq = o.srq,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = dev.pd, .send_ops_flags = o.send_ops,
	};
	if (o.send_ops) {
		e.qp = MAKE_OR_SKIP(ibv_create_qp_ex(dev.context, &extended));
		e.qpx = MAKE(ibv_qp_to_qp_ex(e.qp));
		e.cap = extended.cap;
	} else {
		e.qp = MAKE_OR_SKIP(ibv_create_qp(dev.pd, &plain));
		e.cap = plain.cap;
	}
	return e;
}

static inline int set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

static inline struct ibv_qp_attr query_state(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr = { 0 };

	MUST(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr;
}

/* The three transitions give each QP type exactly the attributes it requires. */
static inline int to_init(struct end *e)
{
	enum ibv_qp_type type = e->options.type;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY,
		.qp_access_flags = type == IBV_QPT_XRC_SEND ? 0 :
				   type == IBV_QPT_UC ? IBV_ACCESS_REMOTE_WRITE : REMOTE_ACCESS,
	};

	return ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			     (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
}

static inline int to_rtr(struct end *e, uint32_t peer_qpn)
{
	enum ibv_qp_type type = e->options.type ?: IBV_QPT_RC;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .ah_attr = own_address(), .dest_qp_num = peer_qpn,
		.path_mtu = e->options.mtu ?: dev.port.active_mtu, .rq_psn = FIRST_PSN,
		.max_dest_rd_atomic = dev.attr.max_qp_rd_atom < 16 ? dev.attr.max_qp_rd_atom : 16,
		.min_rnr_timer = 18, /* 5 ms */
	};
	int mask = IBV_QP_STATE;

	if (type != IBV_QPT_UD)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV)
		mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	return ibv_modify_qp(e->qp, &attr, mask);
}

static inline int to_rts(struct end *e)
{
	enum ibv_qp_type type = e->options.type ?: IBV_QPT_RC;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS, .sq_psn = FIRST_PSN, .max_rd_atomic = 16,
		.timeout = e->options.timeout ?: 17, .retry_cnt = e->options.retry_cnt ?: 7,
		.rnr_retry = 7, /* for ever */
	};
	int mask = IBV_QP_STATE | IBV_QP_SQ_PSN;

	if (attr.max_rd_atomic > dev.attr.max_qp_rd_atom)
		attr.max_rd_atomic = dev.attr.max_qp_rd_atom;
	if (attr.max_rd_atomic > dev.attr.max_qp_init_rd_atom)
		attr.max_rd_atomic = dev.attr.max_qp_init_rd_atom;
	if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
		mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	if (type == IBV_QPT_XRC_RECV)
		mask |= IBV_QP_TIMEOUT;
	return ibv_modify_qp(e->qp, &attr, mask);
}

static inline void connect_end(struct end *e, uint32_t peer_qpn)
{
	MUST(to_init(e));
	MUST(to_rtr(e, peer_qpn));
	MUST(to_rts(e));
}

static inline void connect_ends(struct end *a, struct end *b)
{
	connect_end(a, b->qp->qp_num);
	connect_end(b, a->qp->qp_num);
}

/* Declares two ends connected to each other; the other arguments are options for both. */
#define PAIR(a, b, ...) \
	struct end a = make_end((struct options){ __VA_ARGS__ }), b = make_end(a.options); \
	connect_ends(&a, &b)
