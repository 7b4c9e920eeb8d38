/* Which request fails, with which status, and what the other end sees. */
#include "scenario.h"

static void unsignalled_requests_complete_on_error(void)
{
	PAIR(a, b);
	struct ibv_sge sge = sge_at(&a, 0, 8);
	struct ibv_send_wr wrs[4];

	for (int i = 0; i < 4; i++) {
		wrs[i] = request(i, IBV_WR_RDMA_WRITE, &sge, target_at(&b, 0));
		wrs[i].send_flags = 0;
		wrs[i].next = i < 3 ? &wrs[i + 1] : NULL;
	}
	wrs[1].wr.rdma.rkey ^= 0x100;
	post_wr(&a, wrs);
	expect_status(a.send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	expect_status(a.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	expect_status(a.send_cq, 3, IBV_WC_WR_FLUSH_ERR);
	expect_quiet(a.send_cq);
}

static void *enter_error(void *qp)
{
	MUST(set_state(qp, IBV_QPS_ERR));
	return NULL;
}

static void posts_that_race_the_error_are_flushed(void)
{
	enum { DEPTH = 500 };
	PAIR(a, b, .depth = DEPTH);

	for (int round = 0; round < 100; round++) {
		pthread_t breaker = start_thread(enter_error, a.qp);

		for (int i = 0; i < DEPTH; i++) {
			post_recv(&a, i, 0, 8);
			post(&a, i, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE);
		}
		pthread_join(breaker, NULL);
		for (int i = 0; i < DEPTH; i++) {
			expect_status(a.recv_cq, i, IBV_WC_WR_FLUSH_ERR);
			expect_status(a.send_cq, i, IBV_WC_WR_FLUSH_ERR);
		}
		reconnect(&a, &b);
	}
}

static void short_receive_fails_at_both_ends(void)
{
	PAIR(a, b);

	post_recv(&b, 1, 0, 99);
	post_recv(&b, 2, 0, 100);
	fill(a.buf, 100, 1);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 100), NOWHERE, IBV_WC_REM_INV_REQ_ERR);
	expect_status(b.recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_status(b.recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
	expect_untouched(b.buf + 99, 100);
}

static void read_only_receive_fails_at_both_ends(void)
{
	PAIR(a, b);
	struct ibv_mr *mr = new_region(4096, 0);

	post_recv_sge(&b, 1, (struct ibv_sge){ (uintptr_t)mr->addr, 100, mr->lkey });
	fill(a.buf, 100, 1);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 100), NOWHERE, IBV_WC_REM_OP_ERR);
	expect_status(b.recv_cq, 1, IBV_WC_LOC_PROT_ERR);
	expect_untouched(mr->addr, 100);
}

static void bad_lkey_is_a_local_protection_error(void)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };

	for (size_t i = 0; i < 2 * COUNT(opcodes); i++) {
		PAIR(a, b);
		struct ibv_sge sge = sge_at(&a, i % 2 ? a.mr->length - 7 : 0, 8);

		STEP("opcode %d, %s", opcodes[i / 2], i % 2 ? "past the end" : "wrong key");
		sge.lkey ^= i % 2 ? 0 : 1;
		post_recv(&b, 1, 0, 8);
		post(&a, 1, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), target_at(&b, 0));
		post(&a, 2, opcodes[i / 2], sge, target_at(&b, 0));
		expect_done(a.send_cq, 1, IBV_WC_RDMA_WRITE);
		expect_status(a.send_cq, 2, IBV_WC_LOC_PROT_ERR);
		expect_state(a.qp, IBV_QPS_ERR);
	}
}

/* The long write starts inside the region, so no part may land before the whole is checked. */
static void bad_rkey_touches_nothing_and_raises_an_event(void)
{
	enum { BYTES = 1 << 20 };

	for (int past_the_end = 0; past_the_end < 2; past_the_end++) {
		PAIR(a, b, .bytes = BYTES);
		struct target target = target_at(&b, past_the_end);

		target.rkey ^= !past_the_end;
		fill(a.buf, BYTES, 1);
		perform(&a, IBV_WR_RDMA_WRITE, sge_at(&a, 0, BYTES), target, IBV_WC_REM_ACCESS_ERR);
		expect_event(IBV_EVENT_QP_ACCESS_ERR, b.qp);
		expect_state(b.qp, IBV_QPS_ERR);
		expect_untouched(b.buf, BYTES);
	}
}

static void each_remote_right_is_needed(void)
{
	const struct { enum ibv_wr_opcode opcode; int right; } needs[] = {
		{ IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE },
		{ IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC },
	};

	for (size_t i = 0; i < COUNT(needs); i++) {
		PAIR(a, b);
		struct ibv_qp_attr attr = { .qp_access_flags = REMOTE_ACCESS & ~needs[i].right };
		enum ibv_wc_status status;

		STEP("opcode %d, on the region", needs[i].opcode);
		expect_access(needs[i].opcode, start_of(new_region(8, FULL_ACCESS & ~needs[i].right)), false);
		expect_access(needs[i].opcode, start_of(new_region(8, IBV_ACCESS_LOCAL_WRITE | needs[i].right)), true);

		STEP("opcode %d, on the QP", needs[i].opcode);
		MUST(ibv_modify_qp(b.qp, &attr, IBV_QP_ACCESS_FLAGS));
		fill(a.buf, 8, 1);
		post(&a, 1, needs[i].opcode, sge_at(&a, 0, 8), target_at(&b, 0));
		status = completion(a.send_cq, 1).status;
		CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR, "%s",
		      ibv_wc_status_str(status));
		expect_untouched(b.buf, 8);
	}
}

static void unready_peer_exhausts_the_retries(void)
{
	const enum ibv_qp_state states[] = { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_ERR };

	for (size_t i = 0; i < COUNT(states); i++) {
		PAIR(a, b, .timeout = 8);

		STEP("state %d", states[i]);
		MUST(set_state(b.qp, states[i] == IBV_QPS_ERR ? IBV_QPS_ERR : IBV_QPS_RESET));
		if (states[i] == IBV_QPS_INIT)
			MUST(to_init(&b));
		perform(&a, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), target_at(&b, 0), IBV_WC_RETRY_EXC_ERR);
	}
}

static void peer_that_becomes_ready_in_time_is_reached(void)
{
	struct end a = make_end((struct options){ .timeout = 16 }), b = make_end(a.options);

	connect_end(&a, b.qp->qp_num);
	fill(a.buf, 8, 1);
	post(&a, 1, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), target_at(&b, 0));
	usleep(20000);
	connect_end(&b, a.qp->qp_num);
	expect_done(a.send_cq, 1, IBV_WC_RDMA_WRITE);
	expect_data(b.buf, 8, 1);
}

static void peer_in_rtr_serves_and_reports_it_once(void)
{
	struct end a = make_end((struct options){ 0 }), b = make_end(a.options);

	MUST(to_init(&b));
	MUST(to_rtr(&b, a.qp->qp_num));
	connect_end(&a, b.qp->qp_num);
	expect_working(&a, &b);
	perform(&a, IBV_WR_RDMA_READ, sge_at(&a, 0, 8), target_at(&b, 0), IBV_WC_SUCCESS);
	CHECK(count_events(IBV_EVENT_COMM_EST, b.qp, patience()) == 1, "not exactly one COMM_EST");
}

static void finite_rnr_retries_run_out(void)
{
	struct end a = make_end((struct options){ 0 }), b = make_end(a.options);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .sq_psn = FIRST_PSN, .timeout = 17,
				    .retry_cnt = 7, .rnr_retry = 2 };

	connect_end(&b, a.qp->qp_num);
	MUST(to_init(&a));
	MUST(to_rtr(&a, b.qp->qp_num));
	MUST(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
			   IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, 8), NOWHERE, IBV_WC_RNR_RETRY_EXC_ERR);
	expect_state(b.qp, IBV_QPS_RTS);
}

static void full_send_queue_names_the_request(void)
{
	PAIR(a, b);
	unsigned depth = a.cap.max_send_wr;
	struct ibv_send_wr *wrs = calloc(depth + 2, sizeof(*wrs)), *bad = NULL;
	struct ibv_sge sge = sge_at(&a, 0, 8);

	for (unsigned i = 0; i < depth + 2; i++) {
		wrs[i] = request(i, IBV_WR_SEND, &sge, NOWHERE);
		wrs[i].next = i <= depth ? &wrs[i + 1] : NULL;
	}
	FAILS_WITH(ENOMEM, ibv_post_send(a.qp, wrs, &bad));
	CHECK(bad == &wrs[depth], "bad_wr is request %td of %u", bad - wrs, depth);
	for (unsigned i = 0; i < depth; i++) {
		post_recv(&b, i, 0, 8);
		expect_done(a.send_cq, i, IBV_WC_SEND);
	}
	wrs[0].opcode = 99;
	FAILS_WITH(EINVAL, ibv_post_send(a.qp, wrs, &bad));
	CHECK(bad == wrs, "bad_wr is not the malformed request");
}

static void cq_overrun_is_fatal_to_its_qp(void)
{
	struct ibv_cq *cq = make_cq(4);
	struct end a = make_end((struct options){ .send_cq = cq, .depth = cq->cqe + 1 });
	struct end b = make_end((struct options){ 0 });

	connect_ends(&a, &b);
	for (int i = 0; i <= cq->cqe; i++)
		post(&a, i, IBV_WR_RDMA_WRITE, sge_at(&a, 0, 8), target_at(&b, 0));
	expect_event(IBV_EVENT_CQ_ERR, cq);
	expect_event(IBV_EVENT_QP_FATAL, a.qp);
	expect_state(a.qp, IBV_QPS_ERR);
}

static void objects_in_use_cannot_be_destroyed(void)
{
	struct ibv_srq *srq = make_srq(NULL);
	struct ibv_comp_channel *channel = MAKE(ibv_create_comp_channel(dev.context));
	struct ibv_cq *cq = MAKE(ibv_create_cq(dev.context, 16, NULL, channel, 0));
	struct end e = make_end((struct options){ .srq = srq, .send_cq = cq, .recv_cq = cq });
	struct ibv_ah *ah;
	struct ibv_mw *mw;

	FAILS_WITH(EBUSY, ibv_destroy_comp_channel(channel));
	FAILS_WITH(EBUSY, ibv_destroy_cq(cq));
	FAILS_WITH(EBUSY, ibv_destroy_srq(srq));
	MUST(ibv_destroy_qp(e.qp));
	MUST(ibv_destroy_cq(cq));
	MUST(ibv_destroy_comp_channel(channel));

	STEP("a PD with each kind of object as its last");
	MUST(ibv_dereg_mr(e.mr));
	FAILS_WITH(EBUSY, ibv_dealloc_pd(dev.pd));
	MUST(ibv_destroy_srq(srq));
	e = make_end((struct options){ 0 });
	MUST(ibv_dereg_mr(e.mr));
	FAILS_WITH(EBUSY, ibv_dealloc_pd(dev.pd));
	MUST(ibv_destroy_qp(e.qp));
	e.mr = new_region(8, 0);
	FAILS_WITH(EBUSY, ibv_dealloc_pd(dev.pd));
	MUST(ibv_dereg_mr(e.mr));
	ah = own_ah(dev.pd);
	FAILS_WITH(EBUSY, ibv_dealloc_pd(dev.pd));
	MUST(ibv_destroy_ah(ah));
	mw = MAKE(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));
	FAILS_WITH(EBUSY, ibv_dealloc_pd(dev.pd));
	MUST(ibv_dealloc_mw(mw));
	MUST(ibv_dealloc_pd(dev.pd));
}

static const struct test_case cases[] = {
	CASE(unsignalled_requests_complete_on_error),
	CASE(posts_that_race_the_error_are_flushed),
	CASE(short_receive_fails_at_both_ends),
	CASE(read_only_receive_fails_at_both_ends),
	CASE(bad_lkey_is_a_local_protection_error),
	CASE(bad_rkey_touches_nothing_and_raises_an_event),
	CASE(each_remote_right_is_needed),
	CASE(unready_peer_exhausts_the_retries),
	CASE(peer_that_becomes_ready_in_time_is_reached),
	CASE(peer_in_rtr_serves_and_reports_it_once),
	CASE(finite_rnr_retries_run_out),
	CASE(full_send_queue_names_the_request),
	CASE(cq_overrun_is_fatal_to_its_qp),
	CASE(objects_in_use_cannot_be_destroyed),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
