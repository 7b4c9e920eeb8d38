/* What a program may do to its own process while traffic flows. */
#include "stream.h"

#include <sys/time.h>

static void use_the_device_afresh(int fd)
{
	PAIR(a, b);

	expect_working(&a, &b);
}

static void fork_and_system_leave_traffic_alone(void)
{
	struct peer peer = spawn(stream_peer);
	struct stream s = open_stream(peer.fd);

	for (int i = 0; i < 10; i++) {
		pid_t child = fork();

		/* The child uses and tidies up what it takes for its own, and runs the exit handlers. */
		if (!child) {
			struct ibv_sge sge = sge_at(&s.end, 0, 8);
			struct ibv_send_wr wr = request(7, IBV_WR_SEND, &sge, NOWHERE), *bad;
			struct ibv_wc wc;

			CHECK(ibv_post_send(s.end.qp, &wr, &bad), "the child posted on its parent's QP");
			CHECK(ibv_poll_cq(s.end.recv_cq, 1, &wc) < 0, "the child polled its parent's CQ");
			CHECK(set_state(s.end.qp, IBV_QPS_ERR), "the child changed its parent's QP");
			ibv_req_notify_cq(s.end.recv_cq, 0);
			ibv_destroy_qp(s.end.qp);
			ibv_dereg_mr(s.end.mr);
			ibv_destroy_cq(s.end.send_cq);
			ibv_close_device(dev.context);
			exit(0);
		}
		expect_rounds(&s, 3);
		join((struct peer){ child });
		CHECK(system("exit 3") == 3 << 8, "system gave another status");
		join(spawn_afresh(use_the_device_afresh));
		expect_rounds(&s, 3);
	}
	kill_and_reap(peer);
}

static void leave_during_traffic(int fd)
{
	uint64_t way = hear(fd);
	struct stream s = open_stream(fd);

	expect_rounds(&s, 5);
	if (way == 0)
		exit(0);
	if (way == 1)
		execlp("sleep", "sleep", "60", NULL);
	/* The child outlives its parent, but must not keep the parent's QP alive. */
	if (!fork())
		readable(fd, case_seconds);
	_exit(0);
}

static void exit_and_exec_end_the_connection(void)
{
	for (int way = 0; way < 3; way++) {
		struct peer peer = spawn_afresh(leave_during_traffic);
		struct stream s;

		STEP("way %d", way);
		tell(peer.fd, way);
		s = open_stream(peer.fd);
		expect_failure(&s);
		if (way == 1)
			kill(peer.pid, SIGKILL);
		else
			join(peer);
		close(peer.fd);
	}
}

static void receive_and_exit(int fd)
{
	struct end e = make_end((struct options){ 0 });

	connect_across(&e, fd);
	post_recv(&e, 1, 0, 8);
	expect_done(e.recv_cq, 1, IBV_WC_RECV);
	_exit(0);
}

static void message_received_before_exit_is_acknowledged(void)
{
	for (int i = 0; i < 20; i++) {
		struct peer peer = spawn_afresh(receive_and_exit);
		struct end e = make_end((struct options){ .timeout = 12 });

		connect_across(&e, peer.fd);
		perform(&e, IBV_WR_SEND, sge_at(&e, 0, 8), NOWHERE, IBV_WC_SUCCESS);
		join(peer);
	}
}

static void closing_and_replacing_descriptors(void)
{
	struct peer peer = spawn(stream_peer);
	struct stream s = open_stream(peer.fd);
	int null = open("/dev/null", O_RDWR), last = 0;
	DIR *listing;

	expect_rounds(&s, 5);
	listing = MAKE(opendir("/proc/self/fd"));
	for (struct dirent *entry; (entry = readdir(listing));)
		last = atoi(entry->d_name) > last ? atoi(entry->d_name) : last;
	closedir(listing);
	for (int fd = null + 1; fd <= last; fd++) {
		if (fcntl(fd, F_GETFD) < 0 && fd < last - 64)
			continue;
		CHECK(dup2(null, fd) == fd, "dup2 onto %d: %s", fd, strerror(errno));
		expect_rounds(&s, 1);
		close(fd);
	}
	closefrom(null + 1);
	expect_rounds(&s, 20);
	kill_and_reap(peer);
	expect_failure(&s);
	use_the_device_afresh(0);
}

static volatile sig_atomic_t alarms;

static void count_alarm(int signal)
{
	CHECK(gettid() == getpid(), "a signal went to a thread of the library");
	alarms++;
}

static void interrupted_peer(int fd)
{
	struct stream s;
	sigset_t alarm;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_alarm }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 200 }, { 0, 200 } }, NULL);
	for (int i = 0; i < 50 || alarms < 200; i++) {
		PAIR(a, b);

		expect_working(&a, &b);
		destroy_end(&a);
		destroy_end(&b);
		MUST(ibv_close_device(dev.context));
		dev.context = NULL;
	}
	/* The harness's own reads and writes do not expect EINTR. */
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	sigprocmask(SIG_BLOCK, &alarm, NULL);
	s = open_stream(fd);
	sigprocmask(SIG_UNBLOCK, &alarm, NULL);
	expect_rounds(&s, 300);
}

static void signals_interrupt_no_call(void)
{
	struct peer peer = spawn(interrupted_peer);
	struct stream s = open_stream(peer.fd);

	while (pump(&s))
		;
	join(peer);
}

static void serve_streams(int fd)
{
	for (;;) {
		struct stream s = open_stream(fd);

		while (!readable(fd, 0))
			pump(&s);
		destroy_end(&s.end);
	}
}

/* Each end is destroyed with packets in flight and timers armed, while the other still uses it. */
static void destruction_in_flight(void)
{
	struct peer peer = spawn(serve_streams);
	struct footprint before = { 0 };

	for (int round = 0; round < 200; round++) {
		struct stream s = open_stream(peer.fd);

		for (double until = now() + pattern(round, 1) * 4e-6; now() < until;)
			CHECK(pump(&s), "the connection failed: %s", ibv_wc_status_str(s.failure));
		if (round % 3 == 1)
			MUST(set_state(s.end.qp, IBV_QPS_RESET));
		if (round % 3 == 2) {
			MUST(ibv_close_device(dev.context));
			munmap(s.end.buf, SPARE + SPARE_BYTES);
			dev.context = NULL;
		} else {
			destroy_end(&s.end);
		}
		if (round == 21)
			before = footprint();
	}
	expect_no_leak(before);
	kill_and_reap(peer);
}

static const struct test_case cases[] = {
	CASE(fork_and_system_leave_traffic_alone),
	CASE(exit_and_exec_end_the_connection),
	CASE(message_received_before_exit_is_acknowledged),
	CASE(closing_and_replacing_descriptors),
	CASE(signals_interrupt_no_call),
	CASE(destruction_in_flight),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
