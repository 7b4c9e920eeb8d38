/*
 * For cases that two copies of a program run together, usually on two hosts.
 *
 *   CASE_SERVER     the other copy's address; unset in the copy that listens
 *   CASE_TCP_PORT   where they meet (default 18515)
 *   CASE_TIMEOUT    the QPs' ACK timeout (default 17)
 *   CASE_HOP_LIMIT  default 64, which the kernel puts in place of any other
 */
#include "harness.h"
#include <netdb.h>
#include <netinet/tcp.h>

enum { TRAFFIC_CLASS = 0x68 };

static int listener = -1, other = -1;

static inline int setting(const char *name, int usual)
{
	return getenv(name) ? atoi(getenv(name)) : usual;
}

/* 0 in the copy that listens, 1 in the other. */
static inline unsigned side(void)
{
	return listener < 0;
}

/* Call from main, before the cases. */
static inline void listen_if_server(void)
{
	struct sockaddr_in6 any = { AF_INET6, htons(setting("CASE_TCP_PORT", 18515)) };

	if (getenv("CASE_SERVER"))
		return;
	listener = socket(AF_INET6, SOCK_STREAM, 0);
	setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (bind(listener, (struct sockaddr *)&any, sizeof(any)) || listen(listener, 1)) {
		perror("listen");
		exit(2);
	}
}

/* Gives a value to the other copy and returns its own; so it is a barrier too. */
static inline uint64_t swap(uint64_t value)
{
	tell(other, value);
	return hear(other);
}

/* Opens the device, and makes QPs and AHs lead to the other copy. */
static inline void meet(void)
{
	struct addrinfo *server, hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST };

	open_device();
	if (side()) {
		MUST(getaddrinfo(getenv("CASE_SERVER"), getenv("CASE_TCP_PORT") ?: "18515", &hints,
				 &server));
		other = socket(server->ai_family, SOCK_STREAM, 0);
		CHECK(!connect(other, server->ai_addr, server->ai_addrlen), "connect: %m");
	} else {
		CHECK((other = accept(listener, NULL, NULL)) >= 0, "accept: %m");
	}
	setsockopt(other, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	dev.route.dgid.global.subnet_prefix = swap(dev.gid.global.subnet_prefix);
	dev.route.dgid.global.interface_id = swap(dev.gid.global.interface_id);
	dev.route.traffic_class = TRAFFIC_CLASS;
	dev.route.hop_limit = setting("CASE_HOP_LIMIT", 64);
}

static inline struct end meet_with(struct options options)
{
	if (other < 0)
		meet();
	options.timeout = options.timeout ?: setting("CASE_TIMEOUT", 17);
	return make_end(options);
}
