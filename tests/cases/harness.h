/*
 * A small harness for acceptance cases written against the public verbs API.
 *
 *   prog            run every case
 *   prog NAME...    run the named cases
 *
 *   CASE_DEV        device name (default: the first device)
 *   CASE_EXCEPT     one case to leave out
 *   CASE_SECONDS    time limit of an ordinary case (default 30); every other
 *                   limit and wait is in proportion to it
 *
 * Each case runs in its own process and opens the device there. Traffic goes
 * only to the device's own GIDs. Resources are left for process exit to free,
 * unless freeing them is what the case is about.
 */
#ifndef HARNESS_H
#define HARNESS_H

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum {
	PORT = 1,
	QKEY = 0x11223344,
	GRH_BYTES = 40,
	FIRST_PSN = 0xfffff0, /* wraps after 16 packets */
	QUIET_MS = 300,       /* how long to watch for something that must not happen */
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
};

/* Each part builds on those before it. */
#include "harness/verdict.h"
#include "harness/data.h"
#include "harness/device.h"
#include "harness/queue_pair.h"
#include "harness/post.h"
#include "harness/completion.h"
#include "harness/peer.h"
#include "harness/runner.h"

#endif
