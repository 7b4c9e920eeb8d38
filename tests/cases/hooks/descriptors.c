/* Event descriptors behave as the kernel's, and the library's own survive the program. */
#include "harness.h"

#include <rdma/rdma_cma.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum { FD_LIMIT = 256 };

static struct ibv_comp_channel *channel;
static struct rdma_event_channel *cm_channel;
static struct end sender, receiver;

static void connect_with_channel(void)
{
	open_device();
	channel = MAKE(ibv_create_comp_channel(dev.context));
	sender = make_end((struct options){ 0 });
	receiver = make_end((struct options){ .recv_cq = MAKE(ibv_create_cq(dev.context, 16, NULL, channel, 0)) });
	connect_ends(&sender, &receiver);
}

static void raise_event(void)
{
	MUST(ibv_req_notify_cq(receiver.recv_cq, 0));
	expect_working(&sender, &receiver);
}

static int take_event(void)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(channel, &cq, &context))
		return errno;
	CHECK(cq == receiver.recv_cq, "the event names another CQ");
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static void *wait_for_completion(void *unused)
{
	return (void *)(intptr_t)take_event();
}

static void *wait_for_async_event(void *unused)
{
	return (void *)(intptr_t)ibv_get_async_event(dev.context, &(struct ibv_async_event){ 0 });
}

static void *wait_for_cm_event(void *unused)
{
	return (void *)(intptr_t)rdma_get_cm_event(cm_channel, &(struct rdma_cm_event *){ NULL });
}

static pthread_t start_blocked(void *(*wait)(void *))
{
	pthread_t thread;

	MUST(pthread_create(&thread, NULL, wait, NULL));
	usleep(50000);
	return thread;
}

static void *result_of(pthread_t thread)
{
	void *result;

	MUST(pthread_join(thread, &result));
	return result;
}

static void *read_a_pipe(void *unused)
{
	int ends[2];

	MUST(pipe(ends));
	return (void *)read(ends[0], ends, 1);
}

static void blocked_threads_can_be_cancelled(void)
{
	void *(*waits[])(void *) = { wait_for_completion, wait_for_async_event, wait_for_cm_event, read_a_pipe };

	connect_with_channel();
	cm_channel = MAKE(rdma_create_event_channel());
	for (size_t i = 0; i < COUNT(waits); i++) {
		pthread_t thread = start_blocked(waits[i]);

		MUST(pthread_cancel(thread));
		CHECK(result_of(thread) == PTHREAD_CANCELED, "wait %zu returned", i);
	}
	raise_event();
	MUST(take_event());
}

static void do_nothing(int signal)
{
}

static void signals_interrupt_or_restart_a_wait(void)
{
	connect_with_channel();
	for (int restart = 0; restart < 2; restart++) {
		struct sigaction action = { .sa_handler = do_nothing, .sa_flags = restart ? SA_RESTART : 0 };
		pthread_t thread = start_blocked(wait_for_completion);

		MUST(sigaction(SIGUSR1, &action, NULL) || pthread_kill(thread, SIGUSR1));
		usleep(50000);
		if (restart)
			raise_event();
		CHECK((intptr_t)result_of(thread) == (restart ? 0 : EINTR), "restart %d", restart);
	}
}

static void a_copy_of_a_channel_is_the_channel(void)
{
	connect_with_channel();
	for (int way = 0; way < 3; way++) {
		int old = channel->fd, ends[2];
		char byte;

		channel->fd = way == 0 ? dup(old) : way == 1 ? dup2(old, 100) : fcntl(old, F_DUPFD, 50);
		MUST(close(old) || fcntl(channel->fd, F_SETFL, O_NONBLOCK));
		CHECK(take_event() == EAGAIN && !readable(channel->fd, 0), "an event from nowhere");
		raise_event();
		CHECK(readable(channel->fd, patience()), "no event");
		MUST(take_event());

		MUST(pipe(ends) || dup2(ends[0], old) != old);
		CHECK(write(ends[1], "x", 1) == 1 && read(old, &byte, 1) == 1, "the old number is not free");
	}
}

static void children_leave_the_channel_alone(void)
{
	connect_with_channel();
	raise_event();
	for (int shares_memory = 0; shares_memory < 2; shares_memory++) {
		pid_t pid = shares_memory ? vfork() : fork();
		int status;

		if (!pid) {
			bool refused = shares_memory || take_event() == EACCES;

			dup2(STDIN_FILENO, channel->fd);
			close_range(3, ~0U, 0);
			_exit(!refused);
		}
		CHECK(waitpid(pid, &status, 0) == pid && !status, "the child ended with %#x", status);
	}
	MUST(take_event());
}

static void echo_twice(int fd)
{
	for (int round = 0; round < 2; round++) {
		struct end e = make_end((struct options){ 0 });

		connect_across(&e, fd);
		hear(fd);
		post(&e, 1, IBV_WR_SEND, sge_at(&e, 0, 8), NOWHERE);
		expect_done(e.send_cq, 1, IBV_WC_SEND);
	}
}

/* Sleeps on the channel, so that the device's own thread and descriptors must all work. */
static void receive_from(int fd, void (*meanwhile)(int first))
{
	receiver = make_end((struct options){ .recv_cq = MAKE(ibv_create_cq(dev.context, 16, NULL, channel, 0)) });
	connect_across(&receiver, fd);
	post_recv(&receiver, 1, 0, 8);
	MUST(ibv_req_notify_cq(receiver.recv_cq, 0));
	usleep(50000);
	meanwhile(32);
	tell(fd, 0);
	MUST(take_event());
	expect_done(receiver.recv_cq, 1, IBV_WC_RECV);
}

static void survive(void (*tidy)(int first))
{
	struct peer peer = spawn(echo_twice);

	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FD_LIMIT, FD_LIMIT }));
	open_device();
	channel = MAKE(ibv_create_comp_channel(dev.context));
	receive_from(peer.fd, tidy);
	receive_from(peer.fd, tidy);
	join(peer);
}

static void close_each(int first)
{
	for (int fd = first; fd < FD_LIMIT; fd++)
		close(fd);
}

static void close_in_bulk(int first)
{
	MUST(dup2(STDIN_FILENO, FD_LIMIT - 1) < 0 || close_range(first, ~0U, 0));
	CHECK(fcntl(FD_LIMIT - 1, F_GETFD) < 0, "close_range spared one of the program's");
	MUST(dup2(STDIN_FILENO, FD_LIMIT - 1) < 0);
	closefrom(first);
	CHECK(fcntl(FD_LIMIT - 1, F_GETFD) < 0, "closefrom spared one of the program's");
}

static void take_the_upper_half(int first)
{
	int ends[2];

	MUST(pipe(ends));
	for (int fd = FD_LIMIT / 2; fd < FD_LIMIT; fd++)
		CHECK(dup2(ends[1], fd) == fd, "dup2 onto %d: %s", fd, strerror(errno));
	usleep(50000);
	CHECK(!readable(ends[0], 0), "the library wrote to the program's pipe");
}

static void the_device_survives_close(void)
{
	survive(close_each);
}

static void the_device_survives_close_range(void)
{
	survive(close_in_bulk);
}

static void the_device_survives_dup2(void)
{
	survive(take_the_upper_half);
}

static void expect_mode(int fd, mode_t mode)
{
	struct stat status;

	MUST(fstat(fd, &status));
	CHECK((status.st_mode & 0777) == mode, "mode %o in place of %o", status.st_mode, mode);
}

static void optional_arguments_reach_the_kernel(void)
{
	umask(0);
	expect_mode(open("/tmp/by-open", O_CREAT | O_EXCL | O_RDWR, 0641), 0641);
	expect_mode(openat(AT_FDCWD, "/tmp/by-openat", O_CREAT | O_EXCL | O_RDWR, 0623), 0623);
	expect_mode(open("/tmp", O_TMPFILE | O_RDWR, 0654), 0654);
	MUST(unlink("/tmp/by-open"));
	MUST(unlink("/tmp/by-openat"));
	CHECK(fcntl(1, F_DUPFD, 77) == 77, "fcntl lost its argument");
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(blocked_threads_can_be_cancelled),
		CASE(signals_interrupt_or_restart_a_wait),
		CASE(a_copy_of_a_channel_is_the_channel),
		CASE(children_leave_the_channel_alone),
		CASE(the_device_survives_close),
		CASE(the_device_survives_close_range),
		CASE(the_device_survives_dup2),
		CASE(optional_arguments_reach_the_kernel),
	};

	return run_cases(cases, COUNT(cases), argc, argv);
}
