/* Patterns that show where each byte came from. Part of harness.h. */

/* Never zero, so that it differs from untouched memory. */
static inline uint8_t pattern(size_t i, unsigned seed)
{
	uint8_t byte = ((uint32_t)i * 2654435761u + seed * 0x3d4d51cbu) >> 24;

	return byte ? byte : 0x5a;
}

static inline void fill(uint8_t *data, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		data[i] = pattern(i, seed);
}

static inline void expect_data(const uint8_t *data, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		CHECK(data[i] == pattern(i, seed), "wrong data at byte %zu of %zu: %#x, not %#x",
		      i, length, data[i], pattern(i, seed));
}

static inline void expect_untouched(const uint8_t *data, size_t length)
{
	for (size_t i = 0; i < length; i++)
		CHECK(!data[i], "memory that must stay untouched changed at byte %zu", i);
}

/* Zeroed pages; kind is MAP_PRIVATE or MAP_SHARED. */
static inline void *map_pages(size_t length, int kind)
{
	void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED, "mmap: %s", strerror(errno));
	return pages;
}
