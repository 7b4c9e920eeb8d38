/*
 * Traffic between two copies of this program, in both directions at once, with every byte checked.
 *
 *   CASE_ROUNDS     batches of requests per connection (default 2)
 *   CASE_LOSSY      messages may go missing, but this many of 50 must arrive
 */
#include "meeting.h"
#include <arpa/inet.h>

enum { SLOTS = 16, SLOT = 40000 };

/* An end's buffer has these areas, each of SLOTS slots. */
enum area { OUTGOING, RECEIVED, WRITTEN, READ_BACK, RESULTS, COUNTERS, AREAS };

enum step { SEND, WRITE, READ, ADD, SWAP, STEPS };

static const struct options ROOMY = { .depth = STEPS * SLOTS, .bytes = AREAS * SLOTS * SLOT };

static size_t at(enum area area, unsigned slot)
{
	return (area * SLOTS + slot) * SLOT;
}

static uint64_t word(const struct end *e, size_t offset)
{
	return *(volatile uint64_t *)(e->buf + offset);
}

/* Lengths around every path MTU, and longer than a window. */
static uint32_t length_of(unsigned n)
{
	static const uint32_t lengths[] = {
		1, 0, 3, 8, 255, 256, 257, 512, 1023, 1024, 1025, 2048, 4095, 4096, 4097, 12289, SLOT,
	};

	return lengths[n % COUNT(lengths)];
}

static unsigned seed_of(unsigned sender, unsigned n)
{
	return 2 * n + sender;
}

static void post_step(struct end *e, unsigned n, enum step step, struct target theirs, uint32_t srq)
{
	unsigned slot = n % SLOTS;
	struct ibv_sge sge = sge_at(e, at(step == READ ? READ_BACK : OUTGOING, slot), length_of(n));
	struct target target = { theirs.addr + at(WRITTEN, slot), theirs.rkey };
	enum ibv_wr_opcode opcodes[] = {
		[SEND] = n % 2 ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
		[WRITE] = n % 3 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM,
		[READ] = IBV_WR_RDMA_READ,
		[ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
		[SWAP] = IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	struct ibv_send_wr wr;

	if (step >= ADD) {
		sge = sge_at(e, at(RESULTS, slot) + 8 * step, 8);
		target.addr = theirs.addr + at(COUNTERS, 0) + 8 * step;
	}
	wr = request(n * STEPS + step, opcodes[step], &sge, target);
	if (step == SWAP) {
		wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
		wr.wr.atomic.compare_add = n;
		wr.wr.atomic.swap = n + 1;
	}
	wr.num_sge = sge.length > 0;
	wr.imm_data = htonl(n);
	wr.qp_type.xrc.remote_srqn = srq;
	post_wr(e, &wr);
}

static void check_slot(struct end *e, unsigned n)
{
	unsigned slot = n % SLOTS;
	uint32_t length = length_of(n);
	struct ibv_wc wc;

	for (enum step step = SEND; step < STEPS; step++)
		expect_status(e->send_cq, n * STEPS + step, IBV_WC_SUCCESS);
	expect_data(e->buf + at(READ_BACK, slot), length, seed_of(side(), n));
	for (enum step step = ADD; step < STEPS; step++)
		CHECK(word(e, at(RESULTS, slot) + 8 * step) == n, "atomic %u found %lu", n,
		      word(e, at(RESULTS, slot) + 8 * step));

	wc = expect_message(e, n, at(RECEIVED, slot), length, seed_of(!side(), n));
	CHECK(!(wc.wc_flags & IBV_WC_WITH_IMM) == !(n % 2), "wrong immediate flag");
	CHECK(!(n % 2) || wc.imm_data == htonl(n), "wrong immediate data");
	if (n % 3 == 0) {
		wc = expect_done(e->recv_cq, n, IBV_WC_RECV_RDMA_WITH_IMM);
		CHECK(wc.imm_data == htonl(n) && wc.byte_len == length, "wrong WRITE completion");
	}
}

/* Every operation, many in flight at once. The counters show that each atomic ran exactly once. */
static void exercise(struct end *e, struct target theirs, uint32_t srq)
{
	unsigned total = SLOTS * setting("CASE_ROUNDS", 2);

	for (unsigned first = 0; first < total; first += SLOTS) {
		STEP("path MTU %d, round %u", 128 << (e->options.mtu ?: dev.port.active_mtu),
		     first / SLOTS);
		for (unsigned n = first; n < first + SLOTS; n++) {
			fill(e->buf + at(OUTGOING, n % SLOTS), length_of(n), seed_of(side(), n));
			post_recv(e, n, at(RECEIVED, n % SLOTS), SLOT);
			if (n % 3 == 0)
				post_recv(e, n, at(RECEIVED, n % SLOTS), SLOT);
		}
		swap(0);
		for (unsigned n = first; n < first + SLOTS; n++)
			for (enum step step = SEND; step < STEPS; step++)
				post_step(e, n, step, theirs, srq);
		for (unsigned n = first; n < first + SLOTS; n++)
			check_slot(e, n);
		swap(0);
		for (unsigned n = first; n < first + SLOTS; n++)
			expect_data(e->buf + at(WRITTEN, n % SLOTS), length_of(n), seed_of(!side(), n));
	}
	for (enum step step = ADD; step < STEPS; step++)
		CHECK(word(e, at(COUNTERS, 0) + 8 * step) == total, "a counter is at %lu, not %u",
		      word(e, at(COUNTERS, 0) + 8 * step), total);
	swap(0);
}

static void rc(void)
{
	meet();
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= dev.port.active_mtu; mtu++) {
		struct end e = meet_with(ROOMY);

		e.options.mtu = mtu;
		exercise(&e, connect_across(&e, other), 0);
	}
}

static struct ibv_xrcd *open_domain(int file)
{
	struct ibv_xrcd_init_attr init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = file, .oflags = O_CREAT,
	};

	open_device();
	return MAKE(ibv_open_xrcd(dev.context, &init));
}

static int domain_file;

/* The target QP is another process's, so packets must find the SRQ's owner by themselves. */
static void hold_xrc_target(int parent)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = open_domain(domain_file),
	};
	struct end e = { .options.type = init.qp_type, .qp = MAKE(ibv_create_qp_ex(dev.context, &init)) };

	tell(parent, e.qp->qp_num);
	CHECK(read(parent, &dev.route, sizeof(dev.route)) > 0, "the parent is gone");
	connect_end(&e, hear(parent));
	tell(parent, 0);
	hear(parent);
}

static void xrc(void)
{
	domain_file = fileno(MAKE(tmpfile()));
	struct peer holder = spawn(hold_xrc_target);
	struct end e = meet_with(ROOMY);
	struct ibv_srq_init_attr_ex srq = {
		.attr = { .max_wr = 2 * SLOTS, .max_sge = 1 }, .srq_type = IBV_SRQT_XRC,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_PD,
		.xrcd = open_domain(domain_file), .cq = e.recv_cq, .pd = dev.pd,
	};
	struct ibv_qp_init_attr_ex sender = {
		.qp_type = IBV_QPT_XRC_SEND, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = dev.pd,
		.send_cq = e.send_cq, .cap = { .max_send_wr = ROOMY.depth, .max_send_sge = 1 },
	};
	struct target theirs;
	uint32_t srq_number;

	e.options.type = IBV_QPT_XRC_SEND;
	e.options.srq = MAKE(ibv_create_srq_ex(dev.context, &srq));
	e.qp = MAKE(ibv_create_qp_ex(dev.context, &sender));
	MUST(ibv_get_srq_num(e.options.srq, &srq_number));
	connect_end(&e, swap(hear(holder.fd)));
	CHECK(write(holder.fd, &dev.route, sizeof(dev.route)) > 0, "the holder is gone");
	tell(holder.fd, swap(e.qp->qp_num));
	hear(holder.fd);
	theirs.addr = swap((uintptr_t)e.buf);
	theirs.rkey = swap(e.mr->rkey);
	exercise(&e, theirs, swap(srq_number));
	tell(holder.fd, 0);
	join(holder);
}

static void late_receive(void)
{
	struct end e = meet_with((struct options){ 0 });

	connect_across(&e, other);
	fill(e.buf, 5000, side());
	post(&e, 1, IBV_WR_SEND, sge_at(&e, 0, 5000), NOWHERE);
	swap(0);
	usleep(50000);
	post_recv(&e, 2, 8192, 5000);
	expect_message(&e, 2, 8192, 5000, !side());
	expect_done(e.send_cq, 1, IBV_WC_SEND);
	swap(0);
}

static void check_grh(const uint8_t *grh, const union ibv_gid *source)
{
	bool ipv4 = IN6_IS_ADDR_V4MAPPED((struct in6_addr *)source->raw);
	uint8_t class = ipv4 ? grh[21] : grh[0] << 4 | grh[1] >> 4, hops = grh[ipv4 ? 28 : 7];

	CHECK(ipv4 ? !memcmp(grh + 32, source->raw + 12, 4) : !memcmp(grh + 8, source->raw, 16),
	      "the GRH names another source");
	CHECK(class == TRAFFIC_CLASS && hops == dev.route.hop_limit,
	      "the GRH has class %#x, %d hops", class, hops);
}

/*
 * Sends a few messages at a time, as nothing holds back an unreliable sender. Each carries its
 * number as immediate data. Returns how many of the other side's arrived, all whole.
 */
static unsigned exchange_unreliably(struct end *e, struct ibv_send_wr model, unsigned total)
{
	bool datagram = e->options.type == IBV_QPT_UD;
	uint32_t longest = datagram ? 128 << dev.port.active_mtu : 12289;
	double wait = getenv("CASE_LOSSY") ? 0.02 : patience();
	unsigned arrived = 0;
	struct ibv_wc wc;

	for (unsigned slot = 0; slot < SLOTS; slot++)
		post_recv(e, slot, at(RECEIVED, slot), SLOT);
	for (unsigned n = 0; n < total; n++) {
		struct ibv_sge sge = sge_at(e, 0, length_of(n) < longest ? length_of(n) : longest);
		struct ibv_send_wr wr = model;

		wr.opcode = datagram || n % 2 ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
		wr.imm_data = htonl(n);
		wr.sg_list = &sge;
		wr.num_sge = sge.length > 0;
		if (!datagram)
			wr.wr.rdma.remote_addr += at(WRITTEN, n % SLOTS);
		fill(e->buf, sge.length, seed_of(side(), n));
		swap(0);
		post_wr(e, &wr);
		expect_status(e->send_cq, wr.wr_id, IBV_WC_SUCCESS);
		for (unsigned got = -1; got != n && poll_for(e->recv_cq, &wc, wait); arrived++) {
			size_t skip = datagram ? GRH_BYTES : 0;
			uint8_t *data = e->buf + at(RECEIVED, wc.wr_id);

			got = ntohl(wc.imm_data);
			CHECK(!wc.status && got <= n + 1, "message %u: %s", got, ibv_wc_status_str(wc.status));
			CHECK(wc.byte_len - skip == (length_of(got) < longest ? length_of(got) : longest),
			      "message %u has %u bytes", got, wc.byte_len);
			if (datagram)
				check_grh(data, &dev.route.dgid);
			else if (wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM)
				data = e->buf + at(WRITTEN, got % SLOTS);
			expect_data(data + skip, wc.byte_len - skip, seed_of(!side(), got));
			post_recv(e, wc.wr_id, at(RECEIVED, wc.wr_id), SLOT);
		}
	}
	swap(0);
	return arrived;
}

static void expect_delivery(struct end *e, struct ibv_send_wr model)
{
	unsigned total = 50, arrived = exchange_unreliably(e, model, total);

	note("%u of %u arrived", arrived, total);
	CHECK(arrived >= setting("CASE_LOSSY", total), "only %u arrived", arrived);
}

static struct end unreliable_end(enum ibv_qp_type type)
{
	struct options options = ROOMY;

	options.type = type;
	return meet_with(options);
}

static void uc(void)
{
	struct end e = unreliable_end(IBV_QPT_UC);

	expect_delivery(&e, request(1, IBV_WR_SEND, NULL, connect_across(&e, other)));
}

static struct ibv_send_wr datagram_to(union ibv_gid gid, uint32_t qpn, struct ibv_sge *sge)
{
	struct ibv_send_wr wr = request(1, IBV_WR_SEND, sge, NOWHERE);
	struct ibv_ah_attr address = own_address();

	address.grh.dgid = gid;
	wr.wr.ud.ah = MAKE(ibv_create_ah(dev.pd, &address));
	wr.wr.ud.remote_qpn = qpn;
	wr.wr.ud.remote_qkey = QKEY;
	return wr;
}

static void ud(void)
{
	struct end e = unreliable_end(IBV_QPT_UD);

	connect_end(&e, 0);
	expect_delivery(&e, datagram_to(dev.route.dgid, swap(e.qp->qp_num), NULL));
}

/* Each side's message reaches both members once, and nobody after they have left. */
static void multicast(void)
{
	struct end e = unreliable_end(IBV_QPT_UD);
	bool ipv4 = IN6_IS_ADDR_V4MAPPED((struct in6_addr *)dev.gid.raw);
	struct ibv_sge sge = sge_at(&e, 0, 100);
	struct ibv_send_wr wr;
	union ibv_gid group;

	inet_pton(AF_INET6, ipv4 ? "::ffff:239.7.7.7" : "ff0e::777", group.raw);
	wr = datagram_to(group, 0xffffff, &sge);
	connect_end(&e, 0);
	MUST(ibv_attach_mcast(e.qp, &group, 0));
	for (unsigned slot = 0; slot < 4; slot++)
		post_recv(&e, slot, at(RECEIVED, slot), SLOT);
	for (unsigned sender = 0; sender < 2; sender++) {
		swap(0);
		if (sender == side()) {
			fill(e.buf, sge.length, sender);
			post_wr(&e, &wr);
		}
		expect_done(e.recv_cq, sender, IBV_WC_RECV);
		check_grh(e.buf + at(RECEIVED, sender), sender == side() ? &dev.gid : &dev.route.dgid);
		expect_data(e.buf + at(RECEIVED, sender) + GRH_BYTES, sge.length, sender);
	}
	MUST(ibv_detach_mcast(e.qp, &group, 0));
	swap(0);
	post_wr(&e, &wr);
	expect_quiet(e.recv_cq);
	swap(0);
}

/* For a link that lets nothing through. Each of the three tries gets the least timeout, 17 ms. */
static void retries_run_out(void)
{
	struct end e = meet_with((struct options){ .timeout = 1, .retry_cnt = 2 });
	struct target theirs = connect_across(&e, other);
	double start = now();

	fill(e.buf, 64, 1);
	theirs.addr += 4096;
	post(&e, 1, IBV_WR_RDMA_WRITE, sge_at(&e, 0, 64), theirs);
	expect_status(e.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	CHECK(now() - start > 0.05, "gave up after %g s", now() - start);
	swap(0);
	expect_untouched(e.buf + 4096, 64);
}

static const struct test_case cases[] = {
	LONG_CASE(rc), LONG_CASE(xrc), CASE(late_receive), CASE(uc), CASE(ud), CASE(multicast),
	CASE(retries_run_out),
};

int main(int argc, char **argv)
{
	listen_if_server();
	return run_cases(cases, COUNT(cases), argc, argv);
}
