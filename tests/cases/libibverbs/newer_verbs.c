/* Verbs that releases 59 and 64 added. Debian 12's header lacks them, so they are declared here. */
#include "scenario.h"

#include <dlfcn.h>

enum { WITH_IOVA = 1, WITH_ADDR = 2, WITH_FD = 4, LENGTH = 8192 };

struct region_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah, *buf;
};

static void *verb(const char *name)
{
	void *function = dlsym(RTLD_DEFAULT, name);

	CHECK(function, "this libibverbs has no %s", name);
	return function;
}

static void reg_mr_ex_registers_host_memory(void)
{
	struct ibv_mr *(*reg_mr_ex)(struct ibv_pd *, struct region_attr *) = verb("ibv_reg_mr_ex");
	struct region_attr attr = {
		.length = LENGTH, .access = FULL_ACCESS, .comp_mask = WITH_ADDR,
		.addr = map_pages(LENGTH, MAP_PRIVATE), .iova = 1 << 20,
	};

	open_device();
	exercise(MAKE(reg_mr_ex(dev.pd, &attr)), (uintptr_t)attr.addr, LENGTH);
	expect_data(attr.addr, LENGTH, 2);
	attr.comp_mask |= WITH_IOVA;
	exercise(MAKE(reg_mr_ex(dev.pd, &attr)), attr.iova, LENGTH);
	attr.comp_mask |= WITH_FD;
	REFUSED_WITH(EINVAL, reg_mr_ex(dev.pd, &attr));
}

static void allocated_buffer_carries_traffic(void)
{
	void *(*alloc_buf)(struct ibv_pd *, size_t, void **) = verb("ibv_alloc_buf");
	struct ibv_mr *(*reg_buf_mr)(struct ibv_pd *, void *, void *, size_t, int) = verb("ibv_reg_buf_mr");
	void (*free_buf)(void *) = verb("ibv_free_buf");
	void *buffer, *memory;
	struct ibv_mr *mr;

	open_device();
	memory = MAKE(alloc_buf(dev.pd, LENGTH, &buffer));
	mr = MAKE(reg_buf_mr(dev.pd, buffer, memory, LENGTH, FULL_ACCESS));
	exercise(mr, (uintptr_t)memory, LENGTH);
	expect_data(memory, LENGTH, 2);
	MUST(ibv_dereg_mr(mr));
	free_buf(buffer);
	CHECK(msync(memory, LENGTH, MS_ASYNC) && errno == ENOMEM, "the buffer is still mapped");
}

static const struct test_case cases[] = {
	CASE(reg_mr_ex_registers_host_memory),
	CASE(allocated_buffer_carries_traffic),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
