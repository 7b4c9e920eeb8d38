/*
 * restrict WHAT PROGRAM...: runs a program as on a stricter machine, without changing this one.
 *
 *   no-direct-placement     process_vm_readv and process_vm_writev are refused, as under Yama
 *   default-socket-buffer   SO_RCVBUF has no effect, which is a little worse than a stock rmem_max
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(value, then_skip, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ, value, then_skip, else_skip)
#define RETURN(action) BPF_STMT(BPF_RET, action)
#define PROGRAM(filter) { sizeof(filter) / sizeof(filter[0]), filter }

static struct sock_filter no_direct_placement[] = {
	LOAD(nr),
	IF_EQUAL(SYS_process_vm_readv, 1, 0),
	IF_EQUAL(SYS_process_vm_writev, 0, 1),
	RETURN(SECCOMP_RET_ERRNO | EPERM),
	RETURN(SECCOMP_RET_ALLOW),
};

static struct sock_filter default_socket_buffer[] = {
	LOAD(nr),
	IF_EQUAL(SYS_setsockopt, 0, 5),
	LOAD(args[1]),
	IF_EQUAL(SOL_SOCKET, 0, 3),
	LOAD(args[2]),
	IF_EQUAL(SO_RCVBUF, 0, 1),
	RETURN(SECCOMP_RET_ERRNO | 0),
	RETURN(SECCOMP_RET_ALLOW),
};

int main(int argc, char **argv)
{
	struct sock_fprog program;

	if (argc > 2 && !strcmp(argv[1], "no-direct-placement")) {
		program = (struct sock_fprog)PROGRAM(no_direct_placement);
	} else if (argc > 2 && !strcmp(argv[1], "default-socket-buffer")) {
		program = (struct sock_fprog)PROGRAM(default_socket_buffer);
	} else {
		fputs("usage: restrict no-direct-placement|default-socket-buffer PROGRAM...\n", stderr);
		return 2;
	}
	if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	    !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		execvp(argv[2], argv + 2);
	perror(argv[2]);
	return 1;
}
