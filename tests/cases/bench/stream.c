/*
 * stream [NAME=NUMBER]...: WRITEs a second from one thread, in the ways that perftest cannot vary.
 * The target is another process, which polls. The names are those of the settings below.
 */
#include "bench.h"

enum { WINDOW = 128, MOST_SGES = 32 };

static double size = 8, seconds = 0.5, sges = 1;
static double builders, extended_cq, on_demand, dma_buf;
static double qps = 1, idle;                         /* QPs used in turn, and QPs never used */
static double loopback, threads = 1, processes = 1; /* each sender is its own target */

#define SETTING(name) { #name "=%lf", &name }

static const struct {
	const char *format;
	double *value;
} settings[] = {
	SETTING(size), SETTING(seconds), SETTING(sges), SETTING(builders), SETTING(extended_cq),
	SETTING(on_demand), SETTING(dma_buf), SETTING(qps), SETTING(idle), SETTING(loopback),
	SETTING(threads), SETTING(processes),
};

/* QPs that share one CQ and one buffer. */
struct side {
	struct ibv_cq_ex *cq;
	struct ibv_mr *mr;
	uint64_t addr;
	struct end *ends;
};

static void register_buffer(struct side *side)
{
	size_t length = ((size_t)size + 4095) & ~4095ul;

	if (dma_buf) {
		int fd = memfd_create("buffer", 0);

		CHECK(fd >= 0 && !posix_fallocate(fd, 0, length), "cannot make a memfd");
		side->mr = MAKE(ibv_reg_dmabuf_mr(dev.pd, 0, length, 0, fd, FULL_ACCESS));
	} else {
		void *buffer = memset(map_pages(length, MAP_PRIVATE), 1, length);
		int access = FULL_ACCESS | (on_demand ? IBV_ACCESS_ON_DEMAND : 0);

		side->mr = MAKE(ibv_reg_mr(dev.pd, buffer, length, access));
		side->addr = (uintptr_t)buffer;
	}
}

static struct side make_side(void)
{
	struct side side = { .ends = MAKE(calloc(qps + idle, sizeof(struct end))) };

	open_device();
	side.cq = MAKE(ibv_create_cq_ex(dev.context, &(struct ibv_cq_init_attr_ex){ .cqe = 2 * WINDOW }));
	register_buffer(&side);
	for (int i = 0; i < qps + idle; i++) {
		struct ibv_qp_init_attr_ex attr = {
			.qp_type = IBV_QPT_RC, .pd = dev.pd,
			.send_cq = ibv_cq_ex_to_cq(side.cq), .recv_cq = ibv_cq_ex_to_cq(side.cq),
			.cap = { .max_send_wr = i < qps ? WINDOW / qps + 1 : 1, .max_send_sge = sges },
			.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
			.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
		};

		side.ends[i].qp = MAKE(ibv_create_qp_ex(dev.context, &attr));
		side.ends[i].qpx = ibv_qp_to_qp_ex(side.ends[i].qp);
	}
	return side;
}

static void connect_sides(struct side *side, int fd)
{
	for (int i = 0; i < qps + idle; i++) {
		tell(fd, side->ends[i].qp->qp_num);
		connect_end(&side->ends[i], hear(fd));
	}
}

static void post_write(struct end *e, struct ibv_send_wr *wr)
{
	if (!builders)
		return post_wr(e, wr);
	ibv_wr_start(e->qpx);
	ibv_wr_rdma_write(next_wr(e, 0, 0), wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	ibv_wr_set_sge_list(e->qpx, wr->num_sge, wr->sg_list);
	MUST(ibv_wr_complete(e->qpx));
}

static int count_completions(struct ibv_cq_ex *cq)
{
	struct ibv_wc wc[16];
	int count = 0;

	if (!extended_cq) {
		count = ibv_poll_cq(ibv_cq_ex_to_cq(cq), COUNT(wc), wc);
		for (int i = 0; i < count; i++)
			CHECK(!wc[i].status, "%s", ibv_wc_status_str(wc[i].status));
	} else if (!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) {
		do
			CHECK(!cq->status, "%s", ibv_wc_status_str(cq->status));
		while (++count < COUNT(wc) && !ibv_next_poll(cq));
		ibv_end_poll(cq);
	}
	return count;
}

static double writes_per_second(struct side *side, struct target target)
{
	const int ends = qps, pieces = sges < size ? sges : size, window = size > 1 << 22 ? 2 : WINDOW;
	const uint64_t bytes = size, between_clock_reads = bytes > 4096 ? window : 4096;
	struct ibv_sge list[MOST_SGES];
	struct ibv_send_wr wr = request(0, IBV_WR_RDMA_WRITE, list, target);
	uint64_t posted = 0, done = 0, warm_up = 0;
	double start = 0;
	int next = 0;

	CHECK(pieces <= MOST_SGES, "too many SGEs");
	wr.num_sge = pieces;
	for (int i = 0; i < pieces; i++) {
		uint64_t from = bytes * i / pieces, to = bytes * (i + 1) / pieces;

		list[i] = (struct ibv_sge){ side->addr + from, to - from, side->mr->lkey };
	}
	while (!start || done == warm_up || now() - start < seconds) {
		if (!start && done > 4 * ends) {
			start = now();
			warm_up = done;
		}
		for (uint64_t until = done + between_clock_reads; done < until;) {
			for (; posted - done < window; posted++) {
				post_write(&side->ends[next], &wr);
				next = next + 1 < ends ? next + 1 : 0;
			}
			done += count_completions(side->cq);
		}
	}
	return (done - warm_up) / (now() - start);
}

static void be_target(int fd)
{
	pin(0);
	struct side side = make_side();

	connect_sides(&side, fd);
	tell(fd, side.addr);
	tell(fd, side.mr->rkey);
	for (;;)
		count_completions(side.cq);
}

static void *write_to_self(void *cpu)
{
	pin((uintptr_t)cpu);
	struct side from = make_side(), to = make_side();

	for (int i = 0; i < qps + idle; i++)
		connect_ends(&from.ends[i], &to.ends[i]);
	double rate = writes_per_second(&from, (struct target){ to.addr, to.mr->rkey });

	if (!cpu)
		print_figure(rate);
	return NULL;
}

static void be_rival(int fd)
{
	write_to_self((void *)1);
}

static void stream(void)
{
	pthread_t rival;

	if (loopback) {
		if (processes > 1)
			spawn(be_rival);
		open_device();
		if (threads > 1)
			MUST(pthread_create(&rival, NULL, write_to_self, (void *)1));
		write_to_self(NULL);
		if (threads > 1)
			pthread_join(rival, NULL);
		return;
	}
	int fd = spawn(be_target).fd;

	pin(1);
	struct side side = make_side();
	struct target target;

	connect_sides(&side, fd);
	target.addr = hear(fd);
	target.rkey = hear(fd);
	print_figure(writes_per_second(&side, target));
}

int main(int argc, char **argv)
{
	for (int arg = 1; arg < argc; arg++) {
		size_t i = 0;

		while (i < COUNT(settings) && sscanf(argv[arg], settings[i].format, settings[i].value) != 1)
			i++;
		if (i == COUNT(settings)) {
			fprintf(stderr, "unknown setting: %s\n", argv[arg]);
			return 2;
		}
	}
	return run_case(&(struct test_case)CASE(stream)) != PASSED;
}
