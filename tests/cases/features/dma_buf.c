/* Regions made from a descriptor. CASE_EXPORTER is memfd (the default), udmabuf or heap. */
#include "scenario.h"

#include <linux/dma-heap.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/udmabuf.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

enum { BYTES = 256 << 10 };

static int opened(int fd, const char *what)
{
	CHECK(fd >= 0, "%s: %s", what, strerror(errno));
	return fd;
}

static int new_memfd(void)
{
	int fd = opened(memfd_create("buffer", MFD_ALLOW_SEALING), "memfd_create");

	CHECK(!ftruncate(fd, BYTES) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), "cannot size the memfd");
	return fd;
}

static int new_buffer(void)
{
	const char *exporter = getenv("CASE_EXPORTER") ?: "memfd";

	open_device();
	if (!strcmp(exporter, "udmabuf")) {
		struct udmabuf_create create = { .memfd = new_memfd(), .size = BYTES };
		int device = opened(open("/dev/udmabuf", O_RDWR), "/dev/udmabuf");

		return opened(ioctl(device, UDMABUF_CREATE, &create), "UDMABUF_CREATE");
	}
	if (!strcmp(exporter, "heap")) {
		struct dma_heap_allocation_data data = { .len = BYTES, .fd_flags = O_RDWR };
		int heap = opened(open("/dev/dma_heap/system", O_RDWR), "/dev/dma_heap/system");

		opened(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &data), "DMA_HEAP_IOCTL_ALLOC");
		return data.fd;
	}
	CHECK(!strcmp(exporter, "memfd"), "unknown exporter %s", exporter);
	return new_memfd();
}

static void traffic_at_any_offset_and_iova(void)
{
	const struct { uint64_t offset, iova; } places[] = {
		{ 0, 0 }, { 4096, 1ull << 40 }, { 4099, 0x1234567 }, { BYTES - 100000, 77 },
	};

	for (size_t i = 0; i < COUNT(places); i++) {
		uint64_t offset = places[i].offset, iova = places[i].iova;
		int fd = new_buffer();
		uint8_t *view = mmap(NULL, BYTES, PROT_READ, MAP_SHARED, fd, 0);
		struct ibv_mr *mr = MAKE(ibv_reg_dmabuf_mr(dev.pd, offset, 100000, iova, fd, FULL_ACCESS));

		STEP("offset %lu", offset);
		exercise(mr, iova, 100000);
		expect_access(IBV_WR_RDMA_WRITE, (struct target){ iova + 100000 - 7, mr->rkey }, false);
		MUST(ibv_dereg_mr(mr));
		expect_untouched(view, offset);
		expect_data(view + offset, 100000, 2);
		expect_untouched(view + offset + 100000, BYTES - offset - 100000);
	}
}

static void region_keeps_the_buffer_alive(void)
{
	int fd = new_buffer();
	struct ibv_mr *mr = MAKE(ibv_reg_dmabuf_mr(dev.pd, 0, BYTES, 0, fd, FULL_ACCESS));

	close(fd);
	exercise(mr, 0, BYTES);
	expect_access(IBV_WR_ATOMIC_FETCH_AND_ADD, (struct target){ 8, mr->rkey }, true);
}

static void deregistration_lets_go_of_the_buffer(void)
{
	int fd = new_buffer();
	struct footprint before = footprint();

	for (int i = 0; i < 50; i++)
		MUST(ibv_dereg_mr(MAKE(ibv_reg_dmabuf_mr(dev.pd, 0, BYTES, 0, fd, FULL_ACCESS))));
	expect_no_leak(before);
}

static void each_refusal_has_its_own_errno(void)
{
	int fd = new_buffer(), sealed = new_memfd();

	REFUSED_WITH(EINVAL, ibv_reg_dmabuf_mr(dev.pd, 0, 8, 0, fd, IBV_ACCESS_REMOTE_WRITE));
	REFUSED_WITH(EINVAL, ibv_reg_dmabuf_mr(dev.pd, 0, 8, 0, fd, IBV_ACCESS_ON_DEMAND));
	REFUSED_WITH(ERANGE, ibv_reg_dmabuf_mr(dev.pd, 1, BYTES, 0, fd, 0));
	REFUSED_WITH(ERANGE, ibv_reg_dmabuf_mr(dev.pd, UINT64_MAX, 2, 0, fd, 0));
	REFUSED_WITH(EBADF, ibv_reg_dmabuf_mr(dev.pd, 0, 8, 0, -1, 0));
	REFUSED_WITH(EBADF, ibv_reg_dmabuf_mr(dev.pd, 0, 8, 0, 200, 0));
	REFUSED_WITH(EBADF, ibv_reg_dmabuf_mr(dev.pd, 0, 8, 0, open("/dev/null", O_RDWR), 0));
	fcntl(sealed, F_ADD_SEALS, F_SEAL_WRITE);
	REFUSED_WITH(EACCES, ibv_reg_dmabuf_mr(dev.pd, 0, 8, 0, sealed, IBV_ACCESS_LOCAL_WRITE));
}

/* No stock exporter lacks mmap, so a filter gives the answer that the kernel gives for one. */
static void make_unmappable(int fd)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[4])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, fd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { COUNT(steps), steps };

	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	      !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "seccomp: %s", strerror(errno));
}

static void unmappable_exporter_is_refused(void)
{
	int fd = new_buffer();

	make_unmappable(fd);
	REFUSED_WITH(ENODEV, ibv_reg_dmabuf_mr(dev.pd, 0, BYTES, 0, fd, FULL_ACCESS));
	exercise(MAKE(ibv_reg_dmabuf_mr(dev.pd, 0, BYTES, 0, new_buffer(), FULL_ACCESS)), 0, BYTES);
}

static const struct test_case cases[] = {
	CASE(traffic_at_any_offset_and_iova),
	CASE(region_keeps_the_buffer_alive),
	CASE(deregistration_lets_go_of_the_buffer),
	CASE(each_refusal_has_its_own_errno),
	CASE(unmappable_exporter_is_refused),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
