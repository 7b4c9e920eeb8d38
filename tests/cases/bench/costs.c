/* costs NAME: one measurement of memory, idle time or the rate of a control operation. */
#include "bench.h"

#include <malloc.h>
#include <rdma/rdma_cma.h>

/* Thousands of calls a second. */
static void print_rate(void (*once)(void))
{
	double start;
	int count = 0;

	once();
	for (start = now(); now() - start < 0.3; count++)
		once();
	print_figure(count / (now() - start) / 1e3);
}

/* ---- Control operations ---- */

static struct end model;

static void register_once(void)
{
	MUST(ibv_dereg_mr(MAKE(ibv_reg_mr(dev.pd, model.buf, 65536, FULL_ACCESS))));
}

static void reg_mr(void)
{
	model = make_end((struct options){ 0 });
	print_rate(register_once);
}

static struct ibv_qp_init_attr qp_attributes(void)
{
	return (struct ibv_qp_init_attr){
		.qp_type = IBV_QPT_RC, .send_cq = model.send_cq, .recv_cq = model.recv_cq,
		.cap = { .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1 },
	};
}

static struct ibv_qp *connected_qp(void)
{
	struct ibv_qp_init_attr attr = qp_attributes();
	struct end e = { .qp = MAKE(ibv_create_qp(dev.pd, &attr)) };

	connect_end(&e, model.qp->qp_num);
	return e.qp;
}

static void create_once(void)
{
	MUST(ibv_destroy_qp(connected_qp()));
}

static void create_qp(void)
{
	model = make_end((struct options){ 0 });
	print_rate(create_once);
}

#define CM(call) CHECK(!(call), #call ": %s", strerror(errno))

static struct rdma_cm_id *endpoint(int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *info;
	struct ibv_qp_init_attr attr = qp_attributes();
	struct rdma_cm_id *id;

	CM(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &info));
	CM(rdma_create_ep(&id, info, NULL, &attr));
	rdma_freeaddrinfo(info);
	return id;
}

static void accept_for_ever(int fd)
{
	struct rdma_cm_id *listener = endpoint(RAI_PASSIVE), *id;

	CM(rdma_listen(listener, 16));
	tell(fd, 0);
	for (;;) {
		CM(rdma_get_request(listener, &id));
		CM(rdma_accept(id, NULL));
		rdma_disconnect(id); /* the client may have been first */
		rdma_destroy_ep(id);
	}
}

static void connect_once(void)
{
	struct rdma_cm_id *id = endpoint(0);

	CM(rdma_connect(id, NULL));
	rdma_disconnect(id);
	rdma_destroy_ep(id);
}

static void cm_connect(void)
{
	hear(spawn(accept_for_ever).fd);
	print_rate(connect_once);
}

/* ---- Memory and idle time ---- */

static double heap_kib(void)
{
	struct mallinfo2 info = mallinfo2();

	return (info.uordblks + info.hblkhd) / 1024.0;
}

static void qp_heap(void)
{
	enum { QPS = 4096 };

	model = make_end((struct options){ 0 });
	double before = heap_kib();

	for (int i = 0; i < QPS; i++)
		connected_qp();
	print_figure((heap_kib() - before) / QPS);
}

/* The sum of one field of smaps over the mappings of memfds. */
static double shared_kib(const char *field)
{
	FILE *smaps = MAKE(fopen("/proc/self/smaps", "r"));
	bool is_shared = false;
	unsigned long from, to;
	double total = 0;
	char line[512];

	while (fgets(line, sizeof(line), smaps))
		if (sscanf(line, "%lx-%lx ", &from, &to) == 2)
			is_shared = strstr(line, "/memfd:");
		else if (is_shared && !strncmp(line, field, strlen(field)))
			total += atof(line + strlen(field));
	fclose(smaps);
	return total;
}

static void be_peer(int fd)
{
	struct end e = make_end((struct options){ 0 });

	connect_across(&e, fd);
	pause();
}

/* Writes once to a new peer, and returns how much that added to a field of smaps. */
static double meet_peer(const char *field)
{
	int fd = spawn(be_peer).fd;
	struct end e = make_end((struct options){ 0 });
	double before = shared_kib(field);

	post(&e, 1, IBV_WR_RDMA_WRITE, sge_at(&e, 0, 8), connect_across(&e, fd));
	expect_done(e.send_cq, 1, IBV_WC_RDMA_WRITE);
	return shared_kib(field) - before;
}

static void peer_mapped(void)
{
	print_figure(meet_peer("Size:") / 1024);
}

static void peer_touched(void)
{
	print_figure(meet_peer("Rss:"));
}

static void idle_cpu(void)
{
	enum { SECONDS = 2 };

	meet_peer("Rss:");
	usleep(200000);
	clock_t before = clock();

	sleep(SECONDS);
	print_figure(100.0 * (clock() - before) / CLOCKS_PER_SEC / SECONDS);
}

static const struct test_case cases[] = {
	{ "reg-mr", reg_mr, 1 },
	{ "create-qp", create_qp, 1 },
	{ "cm-connect", cm_connect, 1 },
	{ "qp-heap", qp_heap, 1 },
	{ "peer-mapped", peer_mapped, 1 },
	{ "peer-touched", peer_touched, 1 },
	{ "idle-cpu", idle_cpu, 1 },
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
