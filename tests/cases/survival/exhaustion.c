/* Running out of descriptors or memory gives an errno, and leaves the device usable. */
#include "stream.h"

#include <sys/resource.h>

static int hoard[256], hoarded;

static void leave_free_descriptors(int count)
{
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ COUNT(hoard), COUNT(hoard) });
	while ((hoard[hoarded] = dup(0)) >= 0)
		hoarded++;
	while (count--)
		close(hoard[--hoarded]);
}

static void release_descriptors(void)
{
	while (hoarded)
		close(hoard[--hoarded]);
}

static void open_with_few_descriptors(int fd)
{
	struct ibv_device **list = MAKE(ibv_get_device_list(NULL));
	struct ibv_context *context;

	leave_free_descriptors(hear(fd));
	context = ibv_open_device(list[0]);
	CHECK(context || errno == EMFILE, "ibv_open_device: %s", strerror(errno));
	release_descriptors();
	PAIR(a, b);

	expect_working(&a, &b);
	tell(fd, context != NULL);
}

static void opening_at_each_shortage_of_descriptors(void)
{
	bool opened = false;

	for (int free = 0; !opened; free++) {
		struct peer peer = spawn(open_with_few_descriptors);

		STEP("%d free", free);
		CHECK(free < 32, "the device needs too many descriptors");
		tell(peer.fd, free);
		opened = hear(peer.fd);
		join(peer);
	}
}

static void open_device_works_without_free_descriptors(void)
{
	struct peer peer = spawn(stream_peer);
	struct stream s = open_stream(peer.fd);

	expect_rounds(&s, 5);
	leave_free_descriptors(0);
	REFUSED_WITH(EMFILE, ibv_create_comp_channel(dev.context));
	new_region(1 << 20, FULL_ACCESS);
	expect_rounds(&s, 20);
	release_descriptors();
	MAKE(ibv_create_comp_channel(dev.context));
	kill_and_reap(peer);
}

static void write_when_told(int fd)
{
	struct end e = make_end((struct options){ .timeout = 10 });
	struct target theirs = connect_across(&e, fd);

	hear(fd);
	post(&e, 1, IBV_WR_RDMA_WRITE, sge_at(&e, 0, 8), theirs);
	tell(fd, 0);
	completion(e.send_cq, 1);
	destroy_end(&e);
	stream_peer(fd);
}

/* The first packet brings a descriptor. That request may fail, but a later connection must work. */
static void meeting_a_peer_without_free_descriptors(void)
{
	struct peer peer = spawn(write_when_told);
	struct end e = make_end((struct options){ 0 });
	struct stream s;

	connect_across(&e, peer.fd);
	leave_free_descriptors(0);
	tell(peer.fd, 0);
	hear(peer.fd);
	usleep(200000);
	release_descriptors();
	s = open_stream(peer.fd);
	expect_rounds(&s, 5);
	kill_and_reap(peer);
}

static void address_space_runs_out(void)
{
	PAIR(a, b);
	struct ibv_qp_init_attr deep = {
		.qp_type = IBV_QPT_RC, .send_cq = a.send_cq, .recv_cq = a.recv_cq,
		.cap = { dev.attr.max_qp_wr, dev.attr.max_qp_wr, dev.attr.max_sge, dev.attr.max_sge },
	};
	struct ibv_srq_init_attr srq = { .attr = { dev.attr.max_srq_wr, dev.attr.max_srq_sge } };
	FILE *statm = MAKE(fopen("/proc/self/statm", "r"));
	unsigned long pages;

	expect_working(&a, &b);
	CHECK(fscanf(statm, "%lu", &pages) == 1, "cannot read statm");
	setrlimit(RLIMIT_AS, &(struct rlimit){ pages * getpagesize() + (2 << 20), RLIM_INFINITY });
	REFUSED_WITH(ENOMEM, ibv_create_cq(dev.context, dev.attr.max_cqe, NULL, NULL, 0));
	FAILS_WITH(ENOMEM, ibv_resize_cq(a.send_cq, dev.attr.max_cqe));
	REFUSED_WITH(ENOMEM, ibv_create_qp(dev.pd, &deep));
	REFUSED_WITH(ENOMEM, ibv_create_srq(dev.pd, &srq));
	expect_working(&a, &b);
	setrlimit(RLIMIT_AS, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
	MUST(ibv_destroy_qp(MAKE(ibv_create_qp(dev.pd, &deep))));
	destroy_end(&a);
}

static const struct test_case cases[] = {
	CASE(opening_at_each_shortage_of_descriptors),
	CASE(open_device_works_without_free_descriptors),
	CASE(meeting_a_peer_without_free_descriptors),
	CASE(address_space_runs_out),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
