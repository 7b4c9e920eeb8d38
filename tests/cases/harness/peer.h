/* Other processes of a case. Part of harness.h. */

struct peer {
	pid_t pid;
	int fd;
};

/* Runs body in a new process, which dies with this one. Call before opening the device. */
static inline struct peer spawn(void (*body)(int fd))
{
	int fds[2];
	pid_t pid;

	CHECK(!dev.context, "spawn after open_device");
	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds), "socketpair: %s", strerror(errno));
	CHECK((pid = fork()) >= 0, "fork: %s", strerror(errno));
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(fds[0]);
		body(fds[1]);
		exit(0);
	}
	close(fds[1]);
	return (struct peer){ pid, fds[0] };
}

static inline void tell(int fd, uint64_t value)
{
	CHECK(send(fd, &value, sizeof(value), MSG_NOSIGNAL) > 0, "the other process is gone");
}

static inline uint64_t hear(int fd)
{
	uint64_t value;

	CHECK(read(fd, &value, sizeof(value)) == sizeof(value), "the other process is gone");
	return value;
}

static inline void join(struct peer peer)
{
	int status = -1;

	waitpid(peer.pid, &status, 0);
	CHECK(!status, "the other process ended with wait status %#x", status);
}

/* Both processes call this. Returns the start of the other's buffer, once both are in RTS. */
static inline struct target connect_across(struct end *e, int fd)
{
	struct target theirs;

	tell(fd, e->qp->qp_num);
	connect_end(e, hear(fd));
	tell(fd, (uintptr_t)e->buf);
	tell(fd, e->mr->rkey);
	theirs.addr = hear(fd);
	theirs.rkey = hear(fd);
	return theirs;
}
