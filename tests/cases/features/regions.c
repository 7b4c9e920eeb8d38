/* Kinds of memory region, and changing them. */
#include "scenario.h"

static void registration_checks_flags_and_mappings(void)
{
	size_t page = getpagesize(), huge = (size_t)64 << 30;
	uint8_t *pages = map_pages(3 * page, MAP_PRIVATE);
	void *sparse = mmap(NULL, huge, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	open_device();
	REFUSED_WITH(EINVAL, ibv_reg_mr(dev.pd, pages, page, IBV_ACCESS_REMOTE_WRITE));
	REFUSED_WITH(EINVAL, ibv_reg_mr(dev.pd, pages, page, IBV_ACCESS_REMOTE_ATOMIC));
	REFUSED_WITH(EINVAL, ibv_reg_mr(dev.pd, pages, SIZE_MAX, 0));
	REFUSED_WITH(EFAULT, ibv_reg_mr(dev.pd, NULL, 8, 0));
	MAKE(ibv_reg_mr(dev.pd, pages, page, FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
	mprotect(pages + page, page, PROT_READ);
	REFUSED_WITH(EFAULT, ibv_reg_mr(dev.pd, pages, page + 1, IBV_ACCESS_LOCAL_WRITE));
	MAKE(ibv_reg_mr(dev.pd, pages, 3 * page, IBV_ACCESS_REMOTE_READ));
	munmap(pages + page, page);
	REFUSED_WITH(EFAULT, ibv_reg_mr(dev.pd, pages, 3 * page, 0));
	if (sparse != MAP_FAILED)
		MAKE(ibv_reg_mr(dev.pd, sparse, huge, IBV_ACCESS_REMOTE_READ));
}

static void keys_follow_no_pattern(void)
{
	uint32_t keys[64], near = 0;

	for (size_t i = 0; i < COUNT(keys); i++) {
		struct ibv_mr *mr = new_region(8, FULL_ACCESS);

		keys[i] = mr->rkey;
		MUST(ibv_dereg_mr(mr));
	}
	for (size_t i = 2; i < COUNT(keys); i++)
		near += keys[i] - 2 * keys[i - 1] + keys[i - 2] + 0x10000 < 0x20000;
	CHECK(near < 4, "%u keys could be told from the two before", near);
}

static void iova_and_zero_based_addresses(void)
{
	uint8_t *pages = map_pages(8192, MAP_PRIVATE);
	uint64_t iova = 0x7700000000000008;
	struct ibv_mr *mr;

	open_device();
	mr = MAKE(ibv_reg_mr_iova(dev.pd, pages + 8, 5000, iova, FULL_ACCESS));
	exercise(mr, iova, 5000);
	expect_data(pages + 8, 5000, 2);
	expect_access(IBV_WR_RDMA_READ, start_of(mr), false);
	expect_access(IBV_WR_RDMA_READ, (struct target){ iova - 1, mr->rkey }, false);

	memset(pages, 0, 8192);
	mr = MAKE(ibv_reg_mr(dev.pd, pages + 8, 5000, FULL_ACCESS | IBV_ACCESS_ZERO_BASED));
	exercise(mr, 0, 5000);
	expect_data(pages + 8, 5000, 2);
	expect_access(IBV_WR_RDMA_READ, (struct target){ 4993, mr->rkey }, false);
}

static void null_region_reads_zeros_and_discards(void)
{
	PAIR(a, b);
	struct ibv_mr *null = MAKE(ibv_alloc_null_mr(dev.pd));
	struct ibv_sge hole = { 0, 50000, null->lkey };

	fill(b.buf, 50000, 1);
	perform(&a, IBV_WR_RDMA_READ, hole, target_at(&b, 0), IBV_WC_SUCCESS);
	perform(&a, IBV_WR_RDMA_WRITE, hole, target_at(&b, 0), IBV_WC_SUCCESS);
	expect_untouched(b.buf, 50000);
	expect_access(IBV_WR_RDMA_READ, (struct target){ 0, null->lkey }, false);
	MUST(ibv_dereg_mr(null));
}

static void reregistration_changes_rights_range_and_pd(void)
{
	struct ibv_mr *mr = new_region(4096, IBV_ACCESS_REMOTE_READ);
	struct ibv_pd *other = MAKE(ibv_alloc_pd(dev.context));
	uint8_t *moved = map_pages(9000, MAP_PRIVATE);
	struct target old = start_of(mr);

	expect_access(IBV_WR_RDMA_WRITE, start_of(mr), false);
	MUST(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	expect_access(IBV_WR_RDMA_WRITE, start_of(mr), true);
	MUST(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, moved, 9000, 0));
	CHECK(mr->addr == moved && mr->length == 9000, "the structure shows the old range");
	exercise(mr, (uintptr_t)moved, 9000);
	expect_access(IBV_WR_RDMA_WRITE, old, false);

	STEP("a refused change");
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE), "accepted");
	expect_access(IBV_WR_RDMA_READ, start_of(mr), true);

	STEP("another PD");
	MUST(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	expect_access(IBV_WR_RDMA_READ, start_of(mr), false);
	FAILS_WITH(EBUSY, ibv_dealloc_pd(other));
	dev.pd = other;
	expect_access(IBV_WR_RDMA_READ, start_of(mr), true);
}

static void on_demand_region_follows_the_mapping(void)
{
	enum { BYTES = 1 << 20 };
	uint8_t *pages = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;

	CHECK(device_attr_ex().odp_caps.general_caps & IBV_ODP_SUPPORT, "not advertised");
	mr = MAKE(ibv_reg_mr(dev.pd, pages, BYTES, FULL_ACCESS | IBV_ACCESS_ON_DEMAND));
	expect_access(IBV_WR_RDMA_WRITE, start_of(mr), false);
	for (int round = 0; round < 2; round++) {
		mmap(pages, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		exercise(mr, (uintptr_t)pages, BYTES);
		expect_data(pages, BYTES, 2);
	}
}

static void implicit_region_covers_later_mappings(void)
{
	struct ibv_mr *mr;
	uint8_t *pages;

	CHECK(device_attr_ex().odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT, "not advertised");
	mr = MAKE(ibv_reg_mr(dev.pd, NULL, SIZE_MAX, FULL_ACCESS | IBV_ACCESS_ON_DEMAND));
	pages = map_pages(70000, MAP_PRIVATE);
	exercise(mr, (uintptr_t)pages, 70000);
	expect_access(IBV_WR_ATOMIC_FETCH_AND_ADD, (struct target){ (uintptr_t)pages, mr->rkey }, true);
	expect_access(IBV_WR_RDMA_READ, (struct target){ 8, mr->rkey }, false);
	expect_access(IBV_WR_RDMA_WRITE, (struct target){ 1ull << 63, mr->rkey }, false);
}

static void advice_brings_pages_in(void)
{
	size_t page = getpagesize();
	struct ibv_mr *mr = new_region(4 * page, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
	struct ibv_sge sge = { (uintptr_t)mr->addr + page, 2 * page, mr->lkey };
	unsigned char present[4];

	MUST(ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1));
	mincore(mr->addr, 4 * page, present);
	CHECK(!(present[1] & 1), "a page was faulted in");
	MUST(ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1));
	mincore(mr->addr, 4 * page, present);
	CHECK(present[1] & present[2] & 1, "the pages are absent");
	sge.length = 3 * page + 1;
	FAILS_WITH(EFAULT, ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1));
}

static void device_memory_is_reached_by_copies_and_regions(void)
{
	struct ibv_alloc_dm_attr attr = { .length = device_attr_ex().max_dm_size };
	struct ibv_dm *dm = MAKE(ibv_alloc_dm(dev.context, &attr));
	struct ibv_mr *mr = MAKE(ibv_reg_dm_mr(dev.pd, dm, 64, 1000, FULL_ACCESS | IBV_ACCESS_ZERO_BASED));
	uint8_t data[1000];
	PAIR(a, b);

	REFUSED_WITH(ENOMEM, ibv_alloc_dm(dev.context, &attr));
	REFUSED_WITH(EINVAL, ibv_reg_dm_mr(dev.pd, dm, 0, 8, FULL_ACCESS));
	fill(data, sizeof(data), 5);
	MUST(ibv_memcpy_to_dm(dm, 64, data, sizeof(data)));
	perform(&a, IBV_WR_RDMA_READ, sge_at(&a, 0, 1000), (struct target){ 0, mr->rkey }, IBV_WC_SUCCESS);
	expect_data(a.buf, 1000, 5);
	exercise(mr, 0, 1000);
	MUST(ibv_memcpy_from_dm(data, dm, 64, sizeof(data)));
	expect_data(data, sizeof(data), 2);
	FAILS_WITH(EBUSY, ibv_free_dm(dm));
	MUST(ibv_dereg_mr(mr));
	MUST(ibv_free_dm(dm));
	MAKE(ibv_alloc_dm(dev.context, &attr));
}

static const struct test_case cases[] = {
	CASE(registration_checks_flags_and_mappings),
	CASE(keys_follow_no_pattern),
	CASE(iova_and_zero_based_addresses),
	CASE(null_region_reads_zeros_and_discards),
	CASE(reregistration_changes_rights_range_and_pd),
	CASE(on_demand_region_follows_the_mapping),
	CASE(implicit_region_covers_later_mappings),
	CASE(advice_brings_pages_in),
	CASE(device_memory_is_reached_by_copies_and_regions),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
