/* XRC: domains, shared receive QPs, and SRQs in several processes. */
#include "scenario.h"

enum { SLOT = 128 << 10, SLOTS = 8 };

/* Processes that share a domain inherit this file. */
static int domain_file = -1;

static struct ibv_xrcd *try_domain(int flags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, domain_file, flags };

	open_device();
	return ibv_open_xrcd(dev.context, &attr);
}

static struct ibv_xrcd *open_domain(void)
{
	return MAKE(try_domain(O_CREAT));
}

static void new_domain_file(void)
{
	domain_file = memfd_create("domain", 0);
}

/* An SRQ with its own PD, CQ and buffer; the end has no QP. */
struct inbox {
	struct end end;
	uint32_t number;
};

static struct inbox make_inbox(struct ibv_xrcd *xrcd)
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

static struct end make_receiver(struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };

	return (struct end){ .options.type = attr.qp_type, .qp = MAKE(ibv_create_qp_ex(dev.context, &attr)) };
}

static struct ibv_qp *open_receiver(struct ibv_xrcd *xrcd, uint32_t qpn)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qpn, .xrcd = xrcd, .qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(dev.context, &attr);
}

static struct end make_sender(uint8_t timeout)
{
	return make_end((struct options){
		.type = IBV_QPT_XRC_SEND, .bytes = SLOTS * SLOT, .timeout = timeout,
		.send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	});
}

static void post_to(struct end *e, uint32_t srq, uint64_t id, enum ibv_wr_opcode opcode,
		    struct ibv_sge sge, struct target target)
{
	struct ibv_send_wr wr = request(id, opcode, &sge, target);

	wr.qp_type.xrc.remote_srqn = srq;
	post_wr(e, &wr);
}

static void expect_delivery(struct end *sender, struct inbox *in, uint32_t qpn)
{
	post_recv(&in->end, 1, 0, SLOT);
	fill(sender->buf, SLOT, qpn);
	post_to(sender, in->number, 1, IBV_WR_SEND, sge_at(sender, 0, SLOT), NOWHERE);
	expect_done(sender->send_cq, 1, IBV_WC_SEND);
	CHECK(expect_message(&in->end, 1, 0, SLOT, qpn).qp_num == qpn, "the completion names another QP");
}

static void domains_are_keyed_by_inode(void)
{
	struct ibv_xrcd *first, *second;
	struct end receiver;

	new_domain_file();
	CHECK(!try_domain(0), "a domain was opened before it was created");
	first = MAKE(try_domain(O_CREAT | O_EXCL));
	CHECK(!try_domain(O_CREAT | O_EXCL), "O_EXCL opened an existing domain");
	domain_file = dup(domain_file);
	second = MAKE(try_domain(0));
	receiver = make_receiver(first);
	MUST(ibv_destroy_qp(MAKE(open_receiver(second, receiver.qp->qp_num))));
	FAILS_WITH(EBUSY, ibv_close_xrcd(first));

	int shared_file = domain_file;

	domain_file = -1;
	REFUSED_WITH(EINVAL, open_receiver(open_domain(), receiver.qp->qp_num));
	MUST(ibv_destroy_qp(receiver.qp));
	MUST(ibv_close_xrcd(first));
	MUST(ibv_close_xrcd(second));
	domain_file = shared_file;
	MAKE(try_domain(O_CREAT | O_EXCL));
}

static void every_operation_uses_the_srqs_pd(void)
{
	struct ibv_xrcd *xrcd = open_domain();
	struct inbox in = make_inbox(xrcd), other = make_inbox(xrcd);
	struct end a = make_sender(0), b = make_receiver(xrcd);
	struct target theirs = target_at(&in.end, SLOT);

	connect_ends(&a, &b);
	expect_delivery(&a, &in, b.qp->qp_num);
	expect_delivery(&a, &other, b.qp->qp_num);
	fill(a.buf, SLOT, 2);
	post_to(&a, in.number, 2, IBV_WR_RDMA_WRITE, sge_at(&a, 0, SLOT), theirs);
	post_to(&a, in.number, 3, IBV_WR_RDMA_READ, sge_at(&a, SLOT, SLOT), theirs);
	post_to(&a, in.number, 4, IBV_WR_ATOMIC_FETCH_AND_ADD, sge_at(&a, 2 * SLOT, 8), target_at(&in.end, 2 * SLOT));
	expect_done(a.send_cq, 2, IBV_WC_RDMA_WRITE);
	expect_done(a.send_cq, 3, IBV_WC_RDMA_READ);
	expect_done(a.send_cq, 4, IBV_WC_FETCH_ADD);
	expect_data(a.buf + SLOT, SLOT, 2);
	CHECK(*(uint64_t *)(in.end.buf + 2 * SLOT) == 1, "the atomic did not land");

	STEP("builders");
	post_recv(&other.end, 5, 0, 8);
	ibv_wr_start(a.qpx);
	ibv_wr_rdma_write_imm(next_wr(&a, 5, 0), other.end.mr->rkey, (uintptr_t)other.end.buf, 55);
	ibv_wr_set_xrc_srqn(a.qpx, other.number);
	set_sge(&a, 0, 100);
	MUST(ibv_wr_complete(a.qpx));
	expect_done(a.send_cq, 5, IBV_WC_RDMA_WRITE);
	CHECK(expect_done(other.end.recv_cq, 5, IBV_WC_RECV_RDMA_WITH_IMM).imm_data == 55, "a wrong immediate");
	expect_data(other.end.buf, 100, 2);

	STEP("the key of another SRQ's PD");
	post_to(&a, other.number, 6, IBV_WR_RDMA_READ, sge_at(&a, 0, 8), theirs);
	expect_status(a.send_cq, 6, IBV_WC_REM_ACCESS_ERR);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, b.qp);
	expect_state(b.qp, IBV_QPS_ERR);
}

static void srq_must_exist_in_the_same_domain(void)
{
	struct ibv_xrcd *xrcd = open_domain();
	struct inbox foreign = make_inbox(open_domain()), gone = make_inbox(xrcd);
	uint32_t numbers[] = { foreign.number, gone.number, gone.number ^ 0x400000 };

	MUST(ibv_destroy_srq(gone.end.options.srq));
	post_recv(&foreign.end, 1, 0, 8);
	for (size_t i = 0; i < COUNT(numbers); i++) {
		struct end a = make_sender(10), b = make_receiver(xrcd);

		connect_ends(&a, &b);
		post_to(&a, numbers[i], 1, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE);
		expect_status(a.send_cq, 1, IBV_WC_REM_INV_REQ_ERR);
		expect_event(IBV_EVENT_QP_REQ_ERR, b.qp);
	}
	expect_quiet(foreign.end.recv_cq);
}

static void receiver_lives_while_it_is_open(void)
{
	struct ibv_xrcd *xrcd = open_domain();
	struct inbox in = make_inbox(xrcd);
	struct end a = make_sender(10), b = make_receiver(xrcd);
	uint32_t qpn = b.qp->qp_num;
	struct ibv_qp *opened = MAKE(open_receiver(xrcd, qpn));

	connect_ends(&a, &b);
	expect_state(opened, IBV_QPS_RTS);
	MUST(ibv_destroy_qp(b.qp));
	expect_delivery(&a, &in, qpn);
	FAILS_WITH(EBUSY, ibv_destroy_cq(in.end.recv_cq));
	MUST(ibv_destroy_qp(opened));
	REFUSED_WITH(EINVAL, open_receiver(xrcd, qpn));
	post_recv(&in.end, 2, 0, 8);
	post_to(&a, in.number, 2, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE);
	expect_status(a.send_cq, 2, IBV_WC_RETRY_EXC_ERR);
}

static void create_receiver(int fd)
{
	struct end receiver = make_receiver(open_domain());

	tell(fd, receiver.qp->qp_num);
	connect_end(&receiver, hear(fd));
	tell(fd, 0);
	pause();
}

static uint32_t length_of(uint64_t message)
{
	return message % 7 ? message % 300 : SLOT - message % 300;
}

/* Receives the messages that it is told about. Posting each receive late makes the sender wait. */
static void own_an_inbox(int fd)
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

static void one_receiver_feeds_several_processes_after_its_creator_dies(void)
{
	new_domain_file();

	struct peer creator = spawn(create_receiver);
	struct peer owners[] = { spawn(own_an_inbox), spawn(own_an_inbox), spawn(own_an_inbox) };
	struct end a = make_sender(0);
	uint32_t qpn = hear(creator.fd), numbers[COUNT(owners)];

	tell(creator.fd, a.qp->qp_num);
	hear(creator.fd);
	connect_end(&a, qpn);
	for (size_t i = 0; i < COUNT(owners); i++) {
		tell(owners[i].fd, qpn);
		numbers[i] = hear(owners[i].fd);
	}
	kill_and_reap(creator);

	for (uint64_t first = 1; first < 300; first += SLOTS) {
		for (uint64_t message = first; message < first + SLOTS; message++) {
			size_t owner = pattern(message, 1) % COUNT(owners), offset = message % SLOTS * SLOT;

			fill(a.buf + offset, length_of(message), message);
			tell(owners[owner].fd, message);
			post_to(&a, numbers[owner], message, IBV_WR_SEND, sge_at(&a, offset, length_of(message)), NOWHERE);
		}
		for (uint64_t message = first; message < first + SLOTS; message++)
			expect_done(a.send_cq, message, IBV_WC_SEND);
	}
	for (size_t i = 0; i < COUNT(owners); i++) {
		tell(owners[i].fd, 0);
		join(owners[i]);
	}
}

/* A request for this process may not overtake one that waits for a receive in another. */
static void order_holds_across_processes(void)
{
	new_domain_file();

	struct peer owner = spawn(own_an_inbox);
	struct ibv_xrcd *xrcd = open_domain();
	struct inbox in = make_inbox(xrcd);
	struct end a = make_sender(0), b = make_receiver(xrcd);

	connect_ends(&a, &b);
	tell(owner.fd, b.qp->qp_num);
	fill(a.buf, length_of(20), 20);
	post_recv(&in.end, 21, 0, SLOT);
	post_to(&a, hear(owner.fd), 20, IBV_WR_SEND, sge_at(&a, 0, length_of(20)), NOWHERE);
	post_to(&a, in.number, 21, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE);
	expect_quiet(in.end.recv_cq);
	tell(owner.fd, 20);
	expect_message(&in.end, 21, 0, 8, 20);
	expect_done(a.send_cq, 20, IBV_WC_SEND);
	expect_done(a.send_cq, 21, IBV_WC_SEND);
	tell(owner.fd, 0);
	join(owner);
}

/* The owner dies with a request waiting for its receive. */
static void death_of_an_srqs_owner_fails_the_request(void)
{
	new_domain_file();

	struct peer owner = spawn(own_an_inbox);
	struct end a = make_sender(10), b = make_receiver(open_domain());

	connect_ends(&a, &b);
	tell(owner.fd, b.qp->qp_num);
	post_to(&a, hear(owner.fd), 1, IBV_WR_SEND, sge_at(&a, 0, SLOT), NOWHERE);
	expect_quiet(a.send_cq);
	kill_and_reap(owner);
	CHECK(completion(a.send_cq, 1).status != IBV_WC_SUCCESS, "a dead process received");
}

static const struct test_case cases[] = {
	CASE(domains_are_keyed_by_inode),
	CASE(every_operation_uses_the_srqs_pd),
	CASE(srq_must_exist_in_the_same_domain),
	CASE(receiver_lives_while_it_is_open),
	LONG_CASE(one_receiver_feeds_several_processes_after_its_creator_dies),
	CASE(order_holds_across_processes),
	CASE(death_of_an_srqs_owner_fails_the_request),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
