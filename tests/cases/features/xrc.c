/* XRC: domains, shared receive QPs, and SRQs in several processes. */
#include "xrc.h"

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

static void one_receiver_feeds_several_processes_after_its_creator_dies(void)
{
	new_domain_file();

	struct peer creator = spawn(create_receiver);
	struct peer owners[OWNERS] = { spawn(own_an_inbox), spawn(own_an_inbox), spawn(own_an_inbox) };
	struct end a = make_sender(0);
	uint32_t qpn = hear(creator.fd), numbers[OWNERS];

	tell(creator.fd, a.qp->qp_num);
	hear(creator.fd);
	connect_end(&a, qpn);
	for (size_t i = 0; i < OWNERS; i++) {
		tell(owners[i].fd, qpn);
		numbers[i] = hear(owners[i].fd);
	}
	kill_and_reap(creator);
	feed_owners(&a, owners, numbers);
	dismiss_owners(owners);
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
