/* The view of /sys and /dev, through each way that libc has of looking. */
#include "harness.h"

#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <linux/netlink.h>
#include <sys/stat.h>

#define DEVICE "/sys/class/infiniband/ferroce0"
#define REFUSED(call, expected) \
	CHECK((call) == -1 && errno == (expected), "%s: errno %d, not %s", #call, errno, #expected)

static void expect_text(int fd, const char *expected)
{
	char text[64] = { 0 };

	CHECK(read(fd, text, sizeof(text) - 1) > 0 && !strcmp(text, expected), "read \"%s\"", text);
	close(fd);
}

static void paths_resolve_as_the_kernels_do(void)
{
	int directory = open(DEVICE "/ports", O_RDONLY | O_DIRECTORY);
	char resolved[PATH_MAX];
	struct stat inside, outside;

	expect_text(open("//sys/./class//infiniband/ferroce0/ports/../node_type", O_RDONLY), "1: CA\n");
	expect_text(openat(directory, "1/state", O_RDONLY), "4: ACTIVE\n");
	expect_text(openat(dup(directory), "../ports/1/pkeys/0", O_RDONLY), "0xffff\n");
	CHECK(!strcmp(MAKE(realpath(DEVICE "/ports/1/..", resolved)), DEVICE "/ports"), "%s", resolved);
	CHECK(!strcmp(MAKE(realpath(DEVICE "/.", NULL)), DEVICE), "realpath");
	MUST(fstatat(directory, "../../..", &inside, 0) || stat("/sys/class", &outside));
	CHECK(inside.st_ino == outside.st_ino && inside.st_dev == outside.st_dev, "no way out");
}

static void wrong_calls_get_the_kernels_errors(void)
{
	char target[8];

	REFUSED(open(DEVICE "/nothing", O_RDONLY), ENOENT);
	REFUSED(open(DEVICE "/nothing/../node_type", O_RDONLY), ENOENT);
	REFUSED(open(DEVICE "/node_type/", O_RDONLY), ENOTDIR);
	REFUSED(open(DEVICE "/node_type/x", O_RDONLY), ENOTDIR);
	REFUSED(open(DEVICE "/node_type", O_RDONLY | O_DIRECTORY), ENOTDIR);
	REFUSED(open(DEVICE "/node_type", O_WRONLY), EACCES);
	REFUSED(open(DEVICE, O_RDWR), EISDIR);
	REFUSED(access(DEVICE "/node_type", W_OK), EACCES);
	REFUSED(readlink(DEVICE, target, sizeof(target)), EINVAL);
	REFUSED(chdir(DEVICE "/node_type"), ENOTDIR);
	REFUSED(write(open("/dev/infiniband/uverbs_ferroce", O_RDWR), "short", 5), EINVAL);
}

static void a_descriptor_is_what_its_path_is(void)
{
	const char *paths[] = { DEVICE, DEVICE "/node_guid", "/dev/infiniband/uverbs_ferroce",
				"/dev/infiniband/rdma_cm" };
	const mode_t kinds[] = { S_IFDIR, S_IFREG, S_IFCHR, S_IFCHR };

	for (size_t i = 0; i < COUNT(paths); i++) {
		int fd = open(paths[i], O_RDONLY);
		struct stat named, opened;
		struct statx extended;

		STEP("%s", paths[i]);
		MUST(stat(paths[i], &named) || fstat(fd, &opened));
		MUST(statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &extended));
		CHECK((named.st_mode & S_IFMT) == kinds[i], "mode %o", named.st_mode);
		CHECK(!memcmp(&named, &opened, sizeof(named)), "fstat differs from stat");
		CHECK(extended.stx_mode == named.st_mode && extended.stx_ino == named.st_ino, "statx differs");
		CHECK(!fcntl(fd, F_GETFD), "close-on-exec was not asked for");
	}
}

static void programs_built_for_an_old_glibc_see_both_worlds(void)
{
	int (*old_stat)(int, const char *, struct stat *) = MAKE(dlsym(RTLD_DEFAULT, "__xstat"));
	int (*old_fstatat)(int, int, const char *, struct stat *, int) = MAKE(dlsym(RTLD_DEFAULT, "__fxstatat"));
	const char *devices[] = { "/dev/null", "/dev/infiniband/rdma_cm" };
	struct stat found;

	for (size_t i = 0; i < COUNT(devices); i++) {
		CHECK(!old_stat(0, devices[i], &found) && S_ISCHR(found.st_mode), "%s", devices[i]);
		CHECK(!old_fstatat(0, AT_FDCWD, devices[i], &found, 0), "%s", devices[i]);
	}
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void directories_can_be_listed(void)
{
	DIR *stream = MAKE(fdopendir(open("/dev/infiniband", O_RDONLY)));
	struct dirent **entries, *entry;
	int devices = 0;
	glob_t found;

	for (int pass = 0; pass < 2; pass++, rewinddir(stream))
		while ((errno = 0, entry = readdir(stream)))
			devices += entry->d_type == DT_CHR;
	CHECK(devices == 4 && !errno, "%d devices in two passes", devices);
	MUST(closedir(stream));

	CHECK(scandir("/dev/infiniband", &entries, is_visible, alphasort) == 2, "scandir");
	CHECK(!strcmp(entries[0]->d_name, "rdma_cm"), "%s is first", entries[0]->d_name);
	MUST(glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found));
	CHECK(found.gl_pathc == 1 && !strcmp(found.gl_pathv[0], DEVICE "/ports/1/state"), "glob");
}

static void listing_again_finds_the_same_device(void)
{
	struct ibv_device **first = MAKE(ibv_get_device_list(NULL));
	struct ibv_device **second = MAKE(ibv_get_device_list(NULL));

	CHECK(first[0] && !first[1] && first[0] == second[0], "the lists differ");
	REFUSED(socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA), EPROTONOSUPPORT);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(paths_resolve_as_the_kernels_do),
		CASE(wrong_calls_get_the_kernels_errors),
		CASE(a_descriptor_is_what_its_path_is),
		CASE(programs_built_for_an_old_glibc_see_both_worlds),
		CASE(directories_can_be_listed),
		CASE(listing_again_finds_the_same_device),
	};

	return run_cases(cases, COUNT(cases), argc, argv);
}
