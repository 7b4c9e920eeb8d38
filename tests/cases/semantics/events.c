/* Completion events, shared receive queues and the draining states. */
#include "scenario.h"

static struct ibv_cq *cq_with_channel(void)
{
	open_device();
	return MAKE(ibv_create_cq(dev.context, 64, NULL, MAKE(ibv_create_comp_channel(dev.context)), 0));
}

static bool woken(struct ibv_cq *cq, double seconds)
{
	struct ibv_cq *which;
	void *context;

	if (!readable(cq->channel->fd, seconds))
		return false;
	CHECK(!ibv_get_cq_event(cq->channel, &which, &context) && which == cq, "a wrong CQ event");
	ibv_ack_cq_events(cq, 1);
	return true;
}

static void send_with_flags(struct end *a, struct end *b, unsigned flags)
{
	struct ibv_sge sge = sge_at(a, 0, 8);
	struct ibv_send_wr wr = request(1, IBV_WR_SEND, &sge, NOWHERE);

	wr.send_flags |= flags;
	post_recv(b, 1, 0, 8);
	post_wr(a, &wr);
	expect_done(a->send_cq, 1, IBV_WC_SEND);
}

static void solicited_only_wakes_for_solicited_and_flushed(void)
{
	struct ibv_cq *cq = cq_with_channel();
	PAIR(a, b, .recv_cq = cq);

	MUST(ibv_req_notify_cq(cq, 1));
	send_with_flags(&a, &b, 0);
	CHECK(!woken(cq, QUIET_MS / 1e3), "woken by an ordinary message");
	send_with_flags(&a, &b, IBV_SEND_SOLICITED);
	CHECK(woken(cq, patience()), "not woken by a solicited message");
	send_with_flags(&a, &b, IBV_SEND_SOLICITED);
	CHECK(!woken(cq, QUIET_MS / 1e3), "woken twice for one request");
	MUST(ibv_req_notify_cq(cq, 1));
	post_recv(&b, 2, 0, 8);
	MUST(set_state(b.qp, IBV_QPS_ERR));
	CHECK(woken(cq, patience()), "not woken by a flush");
}

static void arming_is_never_downgraded(void)
{
	struct ibv_cq *cq = cq_with_channel();
	PAIR(a, b, .recv_cq = cq);

	for (int first = 0; first < 2; first++) {
		MUST(ibv_req_notify_cq(cq, first));
		MUST(ibv_req_notify_cq(cq, !first));
		send_with_flags(&a, &b, 0);
		CHECK(woken(cq, patience()), "not woken by an ordinary message");
	}
}

static void one_qps_error_leaves_the_srq_alone(void)
{
	struct ibv_srq *srq = make_srq(NULL);
	PAIR(a, b, .srq = srq);
	PAIR(c, d, .srq = srq);

	post_recv(&d, 1, 0, 64);
	MUST(set_state(b.qp, IBV_QPS_ERR));
	CHECK(count_events(IBV_EVENT_QP_LAST_WQE_REACHED, b.qp, patience()) == 1, "not one event");
	expect_quiet(b.recv_cq);
	fill(c.buf, 64, 1);
	perform(&c, IBV_WR_SEND, sge_at(&c, 0, 64), NOWHERE, IBV_WC_SUCCESS);
	CHECK(expect_message(&d, 1, 0, 64, 1).qp_num == d.qp->qp_num, "the completion names another QP");
}

static void consume_receive(struct end *a, struct end *b, uint64_t id)
{
	perform(a, IBV_WR_SEND, sge_at(a, 0, 8), NOWHERE, IBV_WC_SUCCESS);
	expect_done(b->recv_cq, id, IBV_WC_RECV);
}

static void srq_limit_fires_once_on_going_below(void)
{
	struct ibv_srq *srq = make_srq(NULL);
	struct ibv_srq_attr attr = { .srq_limit = 3 };
	PAIR(a, b, .srq = srq);

	for (int i = 0; i < 4; i++)
		post_recv(&b, i, 0, 8);
	MUST(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
	consume_receive(&a, &b, 0);
	expect_no_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	consume_receive(&a, &b, 1);
	expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	consume_receive(&a, &b, 2);
	expect_no_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	MUST(ibv_query_srq(srq, &attr));
	CHECK(!attr.srq_limit, "the limit is still %u", attr.srq_limit);
	attr.srq_limit = attr.max_wr + 1;
	FAILS_WITH(EINVAL, ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
}

static void srq_resize_keeps_its_receives(void)
{
	struct ibv_srq *srq = make_srq(NULL);
	struct ibv_srq_attr attr = { .max_wr = 200 };
	PAIR(a, b, .srq = srq);

	for (int i = 0; i < 12; i++)
		post_recv(&b, i, 0, 8);
	consume_receive(&a, &b, 0);
	MUST(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR));
	for (int i = 12; i <= 200; i++)
		post_recv(&b, i, 0, 8);
	attr.max_wr = 20;
	FAILS_WITH(EINVAL, ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR));
	for (int i = 1; i <= 200; i++) {
		if (i == 190)
			MUST(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR));
		consume_receive(&a, &b, i);
	}
	MUST(ibv_query_srq(srq, &attr));
	CHECK(attr.max_wr >= 20 && attr.max_wr < 200, "the size is %u", attr.max_wr);
}

static void sqd_drains_what_has_started_and_holds_the_rest(void)
{
	PAIR(a, b);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	post(&a, 1, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE);
	usleep(20000);
	MUST(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	post(&a, 2, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), target_at(&b, 0));
	expect_no_event(IBV_EVENT_SQ_DRAINED, a.qp);
	CHECK(query_state(a.qp).sq_draining, "not draining while a send waits for its receive");
	post_recv(&b, 1, 0, 8);
	expect_done(b.recv_cq, 1, IBV_WC_RECV);
	expect_event(IBV_EVENT_SQ_DRAINED, a.qp);
	CHECK(!query_state(a.qp).sq_draining, "still draining");
	expect_done(a.send_cq, 1, IBV_WC_SEND);
	expect_working(&b, &a);
	expect_quiet(a.send_cq);
	MUST(set_state(a.qp, IBV_QPS_RTS));
	expect_done(a.send_cq, 2, IBV_WC_RDMA_WRITE);
}

static void sqe_stops_sends_but_not_receives(void)
{
	PAIR(a, b, .type = IBV_QPT_UC);

	perform(&a, IBV_WR_SEND, (struct ibv_sge){ 8, 8, 8 }, NOWHERE, IBV_WC_LOC_PROT_ERR);
	expect_state(a.qp, IBV_QPS_SQE);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE, IBV_WC_WR_FLUSH_ERR);
	expect_working(&b, &a);
	MUST(set_state(a.qp, IBV_QPS_RTS));
	expect_working(&a, &b);
}

/* The responder has no receive on which to report a request that its QP does not allow. */
static void invalid_request_raises_an_event(void)
{
	PAIR(a, b);

	MUST(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_ACCESS_FLAGS));
	perform(&a, IBV_WR_RDMA_READ, sge_at(&a, 0, 8), target_at(&b, 0), IBV_WC_REM_INV_REQ_ERR);
	expect_event(IBV_EVENT_QP_REQ_ERR, b.qp);
}

static void unread_events_go_with_their_object(void)
{
	struct ibv_cq *cq = cq_with_channel();
	struct end e = make_end((struct options){ .srq = make_srq(NULL), .send_cq = cq });

	connect_end(&e, e.qp->qp_num);
	MUST(ibv_req_notify_cq(cq, 0));
	perform(&e, IBV_WR_RDMA_WRITE, sge_at(&e, 0, 8), target_at(&e, 8), IBV_WC_SUCCESS);
	MUST(set_state(e.qp, IBV_QPS_ERR));
	CHECK(readable(dev.context->async_fd, patience()), "no asynchronous event");
	CHECK(readable(cq->channel->fd, patience()), "no completion event");

	int channel_fd = cq->channel->fd;

	MUST(ibv_destroy_qp(e.qp));
	MUST(ibv_destroy_cq(cq));
	CHECK(!readable(dev.context->async_fd, 0), "an event names a destroyed QP");
	CHECK(!readable(channel_fd, 0), "an event names a destroyed CQ");
}

static const struct test_case cases[] = {
	CASE(solicited_only_wakes_for_solicited_and_flushed),
	CASE(arming_is_never_downgraded),
	CASE(one_qps_error_leaves_the_srq_alone),
	CASE(srq_limit_fires_once_on_going_below),
	CASE(srq_resize_keeps_its_receives),
	CASE(sqd_drains_what_has_started_and_holds_the_rest),
	CASE(sqe_stops_sends_but_not_receives),
	CASE(invalid_request_raises_an_event),
	CASE(unread_events_go_with_their_object),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
