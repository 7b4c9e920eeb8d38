/* XRC domains, SRQs and QPs, and processes that each own an SRQ. */
#include "scenario.h"

enum { SLOT = 128 << 10, SLOTS = 8, OWNERS = 3 };

/* Processes that share a domain inherit this file. */
static int domain_file = -1;

static inline struct ibv_xrcd *try_domain(int flags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, domain_file, flags };

	open_device();
	return ibv_open_xrcd(dev.context, &attr);
}

static inline struct ibv_xrcd *open_domain(void)
{
	return MAKE(try_domain(O_CREAT));
}

static inline void new_domain_file(void)
{
	domain_file = memfd_create("domain", 0);
}

/* An SRQ with its own PD, CQ and buffer; the end has no QP. */
struct inbox {
	struct end end;
	uint32_t number;
};

static inline struct inbox make_inbox(struct ibv_xrcd *xrcd)
{
	struct inbox in = { .end = { .recv_cq = make_cq(64), .buf = map_pages(SLOTS * SLOT, MAP_PRIVATE) } };
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = SLOTS, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC, .pd = MAKE(ibv_alloc_pd(dev.context)), .xrcd = xrcd,
		.cq = in.end.recv_cq,
	};

	in.end.mr = MAKE(ibv_reg_mr(attr.pd, in.end.buf, SLOTS * SLOT, FULL_ACCESS));
	in.end.options.srq = MAKE(ibv_create_srq_ex(dev.context, &attr));
	MUST(ibv_get_srq_num(in.end.options.srq, &in.number));
	return in;
}

static inline struct end make_receiver(struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };

	return (struct end){ .options.type = attr.qp_type, .qp = MAKE(ibv_create_qp_ex(dev.context, &attr)) };
}

static inline struct ibv_qp *open_receiver(struct ibv_xrcd *xrcd, uint32_t qpn)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qpn, .xrcd = xrcd, .qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(dev.context, &attr);
}

static inline struct end make_sender(uint8_t timeout)
{
	return make_end((struct options){
		.type = IBV_QPT_XRC_SEND, .bytes = SLOTS * SLOT, .timeout = timeout,
		.send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	});
}

static inline void post_to(struct end *e, uint32_t srq, uint64_t id, enum ibv_wr_opcode opcode,
		    struct ibv_sge sge, struct target target)
{
	struct ibv_send_wr wr = request(id, opcode, &sge, target);

	wr.qp_type.xrc.remote_srqn = srq;
	post_wr(e, &wr);
}

static inline uint32_t length_of(uint64_t message)
{
	return message % 7 ? message % 300 : SLOT - message % 300;
}

/* Receives the messages that it is told about. Posting each receive late makes the sender wait. */
static inline void own_an_inbox(int fd)
{
	struct ibv_xrcd *xrcd = open_domain();
	struct inbox in = make_inbox(xrcd);

	MAKE(open_receiver(xrcd, hear(fd)));
	tell(fd, in.number);
	for (uint64_t message; (message = hear(fd));) {
		post_recv(&in.end, message, 0, SLOT);
		expect_message(&in.end, message, 0, length_of(message), message);
	}
}

/* Sends to SRQs in a shuffled order, telling the owner at the same index what to expect. */
static inline void feed_owners(struct end *a, const struct peer *owners, const uint32_t *numbers)
{
	for (uint64_t first = 1; first < 300; first += SLOTS) {
		for (uint64_t message = first; message < first + SLOTS; message++) {
			size_t owner = pattern(message, 1) % OWNERS, offset = message % SLOTS * SLOT;

			fill(a->buf + offset, length_of(message), message);
			tell(owners[owner].fd, message);
			post_to(a, numbers[owner], message, IBV_WR_SEND, sge_at(a, offset, length_of(message)), NOWHERE);
		}
		for (uint64_t message = first; message < first + SLOTS; message++)
			expect_done(a->send_cq, message, IBV_WC_SEND);
	}
}

static inline void dismiss_owners(const struct peer *owners)
{
	for (size_t i = 0; i < OWNERS; i++) {
		tell(owners[i].fd, 0);
		join(owners[i]);
	}
}
