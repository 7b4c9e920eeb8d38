/* Registered memory that the program takes away, and the program's own handling of faults. */
#include "scenario.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <sys/resource.h>

enum damage { UNMAPPED, PROTECTED, TRUNCATED, DAMAGES };

enum { BYTES = 256 << 10 };

static struct ibv_mr *damaged_region(enum damage damage)
{
	int fd = memfd_create("buffer", 0);
	struct ibv_mr *mr;
	void *pages;

	/* An address this low is not handed out again. */
	CHECK(!ftruncate(fd, BYTES), "ftruncate: %s", strerror(errno));
	pages = mmap((void *)0x30000000, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	open_device();
	mr = MAKE(ibv_reg_mr(dev.pd, pages, BYTES, FULL_ACCESS));
	CHECK(!(damage == UNMAPPED ? munmap(pages, BYTES) :
		damage == PROTECTED ? mprotect(pages, BYTES, PROT_NONE) : ftruncate(fd, 0)),
	      "cannot damage the region");
	return mr;
}

static void expect_errors_from(struct ibv_mr *mr, uint32_t length)
{
	PAIR(a, b, .bytes = BYTES);
	struct ibv_sge lost = { (uintptr_t)mr->addr, length, mr->lkey };

	perform(&a, IBV_WR_RDMA_WRITE, lost, target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	reconnect(&a, &b);
	perform(&a, IBV_WR_RDMA_READ, lost, target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	reconnect(&a, &b);
	perform(&a, IBV_WR_RDMA_WRITE, sge_at(&a, 0, length), start_of(mr), IBV_WC_REM_ACCESS_ERR);
	reconnect(&a, &b);
	perform(&a, IBV_WR_RDMA_READ, sge_at(&a, 0, length), start_of(mr), IBV_WC_REM_ACCESS_ERR);
	reconnect(&a, &b);
	perform(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, sge_at(&a, 0, 8), start_of(mr), IBV_WC_REM_ACCESS_ERR);
	reconnect(&a, &b);
	post_recv_sge(&b, 1, lost);
	perform(&a, IBV_WR_SEND, sge_at(&a, 0, length), NOWHERE, IBV_WC_REM_OP_ERR);
	expect_status(b.recv_cq, 1, IBV_WC_LOC_PROT_ERR);
	reconnect(&a, &b);
	expect_working(&a, &b);
}

static void lost_memory_gives_error_completions(void)
{
	for (enum damage damage = 0; damage < DAMAGES; damage++) {
		struct ibv_mr *mr = damaged_region(damage);

		STEP("damage %d", damage);
		expect_errors_from(mr, 8);
		expect_errors_from(mr, BYTES);
		MUST(ibv_dereg_mr(mr));
	}
}

static void even_in_a_thread_that_blocks_all_signals(void)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	expect_errors_from(damaged_region(PROTECTED), 100);
}

static void protect_and_sleep(int fd)
{
	struct end e = make_end((struct options){ 0 });

	connect_across(&e, fd);
	hear(fd);
	mprotect(e.buf, e.mr->length, PROT_READ);
	hear(fd);
}

static void even_while_the_target_sleeps(void)
{
	struct peer peer = spawn(protect_and_sleep);
	struct end e = make_end((struct options){ 0 });
	struct target theirs = connect_across(&e, peer.fd);
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	for (int i = 0; status == IBV_WC_SUCCESS; i++) {
		if (i == 100)
			tell(peer.fd, 0);
		post(&e, i, IBV_WR_RDMA_WRITE, sge_at(&e, 0, i % 2 ? 8 : 65536), theirs);
		status = completion(e.send_cq, i).status;
	}
	CHECK(status == IBV_WC_REM_ACCESS_ERR, "failed with %s", ibv_wc_status_str(status));
	tell(peer.fd, 0);
	join(peer);
}

static sigjmp_buf recovery;
static volatile sig_atomic_t expecting_fault;
static void *volatile fault_address;
static struct sigaction displaced;

static void recover(int signal)
{
	CHECK(expecting_fault, "the program's handler got a fault of the library");
	siglongjmp(recovery, 1);
}

static void note_and_recover(int signal, siginfo_t *info, void *context)
{
	fault_address = info->si_addr;
	recover(signal);
}

/* The library's faults become completions, and the program's reach its handler. */
static void expect_both_handled(struct ibv_mr *mr)
{
	expect_errors_from(mr, 64);
	if (!sigsetjmp(recovery, 1)) {
		expecting_fault = true;
		*(volatile uint8_t *)mr->addr = 1;
		FAIL("the store did not fault");
	}
	expecting_fault = false;
	expect_errors_from(mr, 64);
}

static void handlers_work_whenever_they_are_installed(void)
{
	struct sigaction ours = { .sa_sigaction = note_and_recover, .sa_flags = SA_SIGINFO | SA_RESETHAND }, seen;
	struct ibv_mr *mr;

	signal(SIGSEGV, recover);
	mr = damaged_region(PROTECTED);
	expect_both_handled(mr);

	STEP("installed later");
	sigaction(SIGSEGV, &ours, &seen);
	CHECK(seen.sa_handler == recover && !(seen.sa_flags & SA_SIGINFO), "another old action");
	expect_both_handled(mr);
	CHECK(fault_address == mr->addr, "the handler got another address");
	CHECK(signal(SIGSEGV, recover) == SIG_DFL, "SA_RESETHAND did not reset");
	expect_both_handled(mr);

	STEP("SIGBUS");
	mr = damaged_region(TRUNCATED);
	signal(SIGBUS, recover);
	expect_both_handled(mr);
}

static void pass_on(int signal, siginfo_t *info, void *context)
{
	displaced.sa_sigaction(signal, info, context);
}

/* As UCX does, this takes sigaction straight from libc; and it chains to what it displaced. */
static void handler_installed_behind_the_hook(void)
{
	typeof(sigaction) *direct = dlsym(dlopen("libc.so.6", RTLD_NOW), "sigaction");

	signal(SIGSEGV, recover);
	new_region(8, 0);
	direct(SIGSEGV, &(struct sigaction){ .sa_sigaction = pass_on, .sa_flags = SA_SIGINFO }, &displaced);
	expect_both_handled(damaged_region(PROTECTED));
}

static int overflow_the_stack(volatile char *below)
{
	volatile char frame[1024] = { 1 };

	return below[0] ? overflow_the_stack(frame) + frame[1] : 0;
}

static void stack_overflow_reaches_the_alternate_stack(void)
{
	stack_t stack = { map_pages(1 << 20, MAP_PRIVATE), 0, 1 << 20 };

	new_region(8, 0);
	sigaltstack(&stack, NULL);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = recover, .sa_flags = SA_ONSTACK }, NULL);
	expecting_fault = true;
	if (!sigsetjmp(recovery, 1))
		FAIL("returned %d", overflow_the_stack("x"));
}

static void crash(int fd)
{
	struct ibv_mr *mr = damaged_region(PROTECTED);

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	if (hear(fd))
		raise(SIGSEGV);
	else
		*(volatile uint8_t *)mr->addr = 1;
}

static void unhandled_fault_still_kills(void)
{
	for (int raised = 0; raised < 2; raised++) {
		struct peer peer = spawn(crash);
		int status;

		tell(peer.fd, raised);
		waitpid(peer.pid, &status, 0);
		CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV, "wait status %#x", status);
	}
}

static const struct test_case cases[] = {
	CASE(lost_memory_gives_error_completions),
	CASE(even_in_a_thread_that_blocks_all_signals),
	CASE(even_while_the_target_sleeps),
	CASE(handlers_work_whenever_they_are_installed),
	CASE(handler_installed_behind_the_hook),
	CASE(stack_overflow_reaches_the_alternate_stack),
	CASE(unhandled_fault_still_kills),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
