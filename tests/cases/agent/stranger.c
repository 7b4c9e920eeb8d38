/*
 * Speaks on the socket of a user's agent without the library.
 *
 *   stranger garbage UID    send nonsense, as that user; the agent must hang up and go on
 *   stranger connect UID    as another user: the agent must say nothing
 *   stranger pose UID       as another user: take the name; a client must hang up at once
 *   stranger outdated UID   as that user: greet as another version; likewise
 */
#include "harness.h"

#include <stddef.h>
#include <sys/un.h>

static struct sockaddr_un name = { .sun_family = AF_UNIX };
static socklen_t name_length;

static int dial(void)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	CHECK(!connect(fd, (struct sockaddr *)&name, name_length), "connect: %s", strerror(errno));
	return fd;
}

/* The length of the next packet; zero once the other side has hung up. */
static size_t next_packet(int fd)
{
	char packet[4096];

	CHECK(readable(fd, patience()), "the other side neither speaks nor hangs up");
	ssize_t length = read(fd, packet, sizeof(packet));

	return length < 0 ? 0 : length;
}

static void send_with_descriptors(int fd, void *bytes, size_t length, int count)
{
	union { struct cmsghdr header; char room[CMSG_SPACE(8 * sizeof(int))]; } control = {
		.header = { CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ bytes, length }, .msg_iovlen = 1,
		.msg_control = &control, .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0 };

	/* The zeroes in the control message name standard input. */
	CHECK(sendmsg(fd, &message, MSG_NOSIGNAL) >= 0, "sendmsg: %s", strerror(errno));
}

static void garbage(void)
{
	int hang_ups = 0, deaf = dial();
	uint8_t bytes[5000];

	/* A client that asks for the counters again and again, and never reads. */
	for (int i = 0; i < 2000; i++, usleep(100))
		send(deaf, "\0\0", 2, MSG_DONTWAIT);
	for (int round = 0; round < 2000; round++) {
		int fd = dial();

		CHECK(next_packet(fd), "no greeting");
		for (size_t i = 0; i < sizeof(bytes); i++)
			bytes[i] = random() >> random() % 32;
		bytes[0] %= 3;
		send_with_descriptors(fd, bytes, 1 + random() % (round % 8 ? 8 : 5000), round % 3 ? 0 : round % 7);
		hang_ups += !next_packet(fd);
		close(fd);
	}
	CHECK(hang_ups > 1000, "only %d connections were ended", hang_ups);
}

static void connect_as_another(void)
{
	CHECK(!next_packet(dial()), "the agent greeted another user");
}

static int first_client(void)
{
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	CHECK(!bind(listener, (struct sockaddr *)&name, name_length) && !listen(listener, 1),
	      "listen: %s", strerror(errno));
	return accept(listener, NULL, NULL);
}

static void pose(void)
{
	CHECK(!next_packet(first_client()), "a client spoke to another user");
}

static void outdated(void)
{
	static char greeting[] = "\0\013ferroce 0.0";
	int fd = first_client();

	send_with_descriptors(fd, greeting, sizeof(greeting) - 1, 0);
	CHECK(!next_packet(fd), "a client spoke to another version");
}

static const struct test_case cases[] = {
	CASE(garbage),
	{ "connect", connect_as_another, 1 },
	CASE(pose),
	CASE(outdated),
};

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	name_length = offsetof(struct sockaddr_un, sun_path) + 1 +
		      sprintf(name.sun_path + 1, "ferroce/%d", atoi(argv[2]));
	return run_cases(cases, COUNT(cases), 2, argv);
}
