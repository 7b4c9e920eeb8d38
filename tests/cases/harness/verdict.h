/* Verdicts and time limits. Part of harness.h. */

enum verdict { UNDECIDED, PASSED, FAILED, SKIPPED };

/* Shared by the runner and all the processes of a case. The first verdict stands. */
static struct report {
	atomic_int verdict;
	char reason[256], step[96], notes[256];
} *report;

static double case_seconds = 30;

static __attribute__((noreturn, format(printf, 2, 3)))
void conclude(enum verdict verdict, const char *format, ...)
{
	char reason[sizeof(report->reason)];
	int undecided = UNDECIDED;
	va_list args;

	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	if (atomic_compare_exchange_strong(&report->verdict, &undecided, verdict))
		strcpy(report->reason, reason);
	else
		usleep(100000); /* let the winner finish writing */
	_exit(1);
}

#define FAIL(...) conclude(FAILED, __VA_ARGS__)
#define CHECK(condition, ...) do { if (!(condition)) FAIL(__VA_ARGS__); } while (0)

/* Names what the case is doing, for failures, crashes and time-outs. */
#define STEP(...) snprintf(report->step, sizeof(report->step), __VA_ARGS__)

/* Records which of several legal outcomes was seen. */
static inline __attribute__((format(printf, 1, 2))) void note(const char *format, ...)
{
	char *notes = report->notes;
	va_list args;

	if (notes[0] && strlen(notes) + 3 < sizeof(report->notes))
		strcat(notes, "; ");
	va_start(args, format);
	vsnprintf(notes + strlen(notes), sizeof(report->notes) - strlen(notes), format, args);
	va_end(args);
}

static inline void succeeded(int err, const char *call, bool optional)
{
	if (err)
		conclude(optional && err == EOPNOTSUPP ? SKIPPED : FAILED, "%.*s: %s (%d)",
			 (int)strcspn(call, "("), call, strerror(abs(err)), err);
}

static inline void *created(void *object, const char *call, bool optional)
{
	if (!object)
		succeeded(errno ? errno : EIO, call, optional);
	return object;
}

/* For calls that return an errno, and an object. The _OR_SKIP forms skip on EOPNOTSUPP. */
#define MUST(call) succeeded(call, #call, false)
#define MUST_OR_SKIP(call) succeeded(call, #call, true)
#define MAKE(call) created((errno = 0, call), #call, false)
#define MAKE_OR_SKIP(call) created((errno = 0, call), #call, true)

static inline double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

/* How long to wait for one thing that must happen. */
static inline double patience(void)
{
	return case_seconds / 6;
}

static inline bool readable(int fd, double seconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, seconds * 1000) > 0;
}
